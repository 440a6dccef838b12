//! The handlers of debounced events, and of those whose dedupe key has a life.

use anyhow::Result;
use outbox_chaos::journal::{Entry, Handler, Journal, Step};
use outbox_chaos::windows::{Alerted, Edited, JOURNAL};
use outbox_core::{Context, on_domain_event};

use crate::handlers::journal_path;

fn record(handler: Handler, id: i64, job: &Context) -> Result<()> {
    let journal = Journal::open(journal_path()?.with_file_name(JOURNAL))?;
    Ok(journal.append([Entry { handler, step: Step::Succeeded, attempt: job.attempt(), id }])?)
}

#[on_domain_event("window.edited", id = "debounced", backoff = "20ms", ordered)]
async fn debounced(edit: Edited, job: Context) -> Result<()> {
    record(Handler::Ordered, edit.id, &job)
}

#[on_domain_event("window.alerted", id = "deduped", backoff = "20ms")]
async fn deduped(Alerted(id): Alerted, job: Context) -> Result<()> {
    record(Handler::Plain, id, &job)
}
