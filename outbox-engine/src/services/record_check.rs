//! Notices when the outbox no longer has this worker's handlers, as after a TRUNCATE or a restore.

use tokio::time::sleep;

use super::context::Context;
use super::supervisor::{Ended, Service};
use crate::queue::chunk::WorkerId;
use crate::store::Result;

pub(super) async fn run(service: Service) -> Ended {
    let mut backoff = service.backoff("checking the record of the handlers");
    loop {
        sleep(service.settings.lease / 2).await;
        backoff.check(require_intact(&service, service.slots.worker()).await).await;
    }
}

/// Never returns if the record is gone, as the worker then starts over.
pub(super) async fn require_intact(context: &Context, worker: Option<WorkerId>) -> Result<()> {
    if !context.store.leases.is_intact(worker, &context.registration).await? {
        context.record_lost.notify_one();
        return std::future::pending().await;
    }
    Ok(())
}
