//! The pattern handler, which workers of the last release would get wrong.

use anyhow::{Result, bail};
use outbox_chaos::events::{Booked, Moved, MovedBack, Task};
use outbox_chaos::journal::{Handler, Journal, Step};
use outbox_core::{Context, RawEvent, State, on_domain_event};
use serde_json::from_str;

use crate::handlers::Call;

#[on_domain_event("*", id = "audit", backoff = "20ms", ordered)]
async fn audit(event: RawEvent, job: Context, State(journal): State<Journal>) -> Result<()> {
    let payload = event.payload();
    let (handler, task) = match event.event_type() {
        "chaos.noted" | "chaos.paid" => (Handler::Audit, from_str::<Task>(payload)?),
        "chaos.moved" => (Handler::Audit, from_str::<Moved>(payload)?.task),
        "chaos.moved_back" => (Handler::Audit, from_str::<MovedBack>(payload)?.1),
        "chaos.booked" => (Handler::AuditFollowUp, from_str::<Booked>(payload)?.0),
        other => bail!("nobody publishes {other:?}"),
    };
    let call = Call::new(handler, task, &job, journal);
    call.record(Step::Started)?;
    call.succeed_or_stumble()
}
