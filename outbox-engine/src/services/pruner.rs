//! Deletes the events and the instances of processes that are past their retention.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::supervisor::{Ended, Service};

const MIN_REST: Duration = Duration::from_millis(100);
const USUAL_MAX_REST: Duration = Duration::from_secs(60);
const MAX_REST: Duration = Duration::from_secs(3600);

pub(super) async fn run(mut service: Service) -> Ended {
    let retention = service.settings.retention;
    let every = (retention / 4).clamp(MIN_REST, USUAL_MAX_REST);
    let mut backoff = service.backoff("deleting old events");
    loop {
        let started = Instant::now();
        let mut after = Some(0);
        while let Some(row) = after {
            after = backoff
                .check(service.store.maintenance.prune(retention, row).await)
                .await
                .unwrap_or(after);
        }
        let maintenance = &service.store.maintenance;
        while backoff.check(maintenance.prune_instances(retention).await).await != Some(false) {}
        service.end_first_round();
        // Old events that dead jobs keep are walked on every pass, so a long pass earns a long rest.
        sleep(every.max(started.elapsed() * 4).min(MAX_REST)).await;
    }
}
