//! Watches the application's runtime from outside: calls that time out, and a runtime that is stuck.

use std::time::Duration;

use tokio::time::sleep;

use super::supervisor::{Ended, Service};

const TICK: Duration = Duration::from_millis(25);

pub(super) async fn run(service: Service) -> Ended {
    let slots = &service.slots;
    loop {
        sleep(TICK).await;
        if slots.read(|scheduler| scheduler.in_flight().is_empty()) {
            slots.admitted.notified().await;
            continue;
        }
        slots.update(|scheduler, now| scheduler.tick(now, |call| slots.judge_timeout(call)));
        // Tokio stops polling for I/O when a handler blocks the one thread that was awake.
        // Any new task wakes another.
        slots.application.spawn(async {});
    }
}

/// Handlers that never yield can take every thread of their runtime, and no service would notice.
pub(super) async fn probe_runtime(service: Service) -> Ended {
    let lease = service.settings.lease;
    loop {
        service.health.heartbeat(service.name(), lease * 2);
        sleep(lease / 3).await;
        if service.slots.application.spawn(async {}).await.is_err() {
            // That runtime has shut down, which stops the worker too.
            return Ok(());
        }
    }
}
