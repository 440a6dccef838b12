//! The handlers of the chaos run. The program that includes them names the `Database`.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Error, Result, ensure};
use outbox_chaos::events::{Booked, Moved, MovedBack, Noted, Paid, Task};
use outbox_chaos::journal::{Entry, Handler, Journal, Step};
use outbox_chaos::tenancy::Tenancy;
use outbox_core::{Context, EventSet, State, on_domain_event, publish};
use sqlx::Transaction;

use crate::Database;

pub fn journal_path() -> Result<PathBuf> {
    Ok(env::var_os("CHAOS_JOURNAL").context("CHAOS_JOURNAL is not set")?.into())
}

pub fn journal() -> Result<Journal> {
    let journal = Journal::open(journal_path()?)?;
    Ok(if env::var_os("CHAOS_NEW_RELEASE").is_some() { journal.of_new_release() } else { journal })
}

/// An entry if the job's context has another tenant than this event was published with.
pub fn wrong_tenant(handler: Handler, Task { id, .. }: Task, job: &Context) -> Option<Entry> {
    let entry = Entry { handler, step: Step::WrongTenant, attempt: job.attempt(), id };
    (job.tenant() != Tenancy::of(id).name().as_deref()).then_some(entry)
}

/// One call of a handler.
pub struct Call {
    handler: Handler,
    task: Task,
    attempt: u32,
    wrong_tenant: Option<Entry>,
    journal: Journal,
}

impl Call {
    pub fn new(handler: Handler, task: Task, job: &Context, journal: Journal) -> Self {
        let wrong_tenant = wrong_tenant(handler, task, job);
        Self { handler, task, attempt: job.attempt(), wrong_tenant, journal }
    }

    pub fn record(&self, step: Step) -> Result<()> {
        let entry = Entry { handler: self.handler, step, attempt: self.attempt, id: self.task.id };
        Ok(self.journal.append([entry].into_iter().chain(self.wrong_tenant))?)
    }

    pub async fn work(&self) {
        if self.task.work_ms > 0 {
            tokio::time::sleep(Duration::from_millis(self.task.work_ms)).await;
        }
    }

    /// Notes a statement that a timeout on the role, or a deadlock, has cancelled. The handler
    /// returns that error, so it rightly costs an attempt.
    fn note_cancellation<T>(&self, result: Result<T, impl Into<Error>>) -> Result<T> {
        let error = match result {
            Ok(value) => return Ok(value),
            Err(error) => error.into(),
        };
        let text = format!("{error:#}");
        if text.contains("canceling statement due to") || text.contains("deadlock detected") {
            self.record(Step::Cancelled)?;
        }
        Err(error)
    }

    pub fn succeed_or_stumble(&self) -> Result<()> {
        let stumbles = self.task.stumbles && self.attempt == 1;
        self.record(if stumbles { Step::Failed } else { Step::Succeeded })?;
        ensure!(!stumbles, "stumbled, as the event asked");
        Ok(())
    }
}

#[on_domain_event("chaos.noted", id = "plain", backoff = "20ms")]
async fn plain(Noted(task): Noted, job: Context, State(journal): State<Journal>) -> Result<()> {
    let call = Call::new(Handler::Plain, task, &job, journal);
    call.work().await;
    call.record(Step::Succeeded)
}

#[on_domain_event("chaos.noted", id = "flaky", backoff = "20ms")]
async fn flaky(Noted(task): Noted, job: Context, State(journal): State<Journal>) -> Result<()> {
    Call::new(Handler::Flaky, task, &job, journal).succeed_or_stumble()
}

#[on_domain_event("chaos.noted", id = "batch", backoff = "20ms", batch_wait = "20ms")]
async fn batch(events: Vec<Noted>, job: Context, State(journal): State<Journal>) -> Result<()> {
    tokio::time::sleep(Duration::from_millis(10)).await;
    let (handler, step, attempt) = (Handler::Batch, Step::Succeeded, job.attempt());
    let entries = events.iter().map(|Noted(task)| Entry { handler, step, attempt, id: task.id });
    let strays = events.iter().filter_map(|&Noted(task)| wrong_tenant(handler, task, &job));
    Ok(journal.append(entries.chain(strays))?)
}

#[derive(EventSet)]
enum Move {
    Forth(Moved),
    Back(MovedBack),
}

#[on_domain_event("chaos.moved", "chaos.moved_back", id = "ordered", backoff = "20ms", ordered)]
async fn ordered(event: Move, job: Context, State(journal): State<Journal>) -> Result<()> {
    let (Move::Forth(Moved { task, .. }) | Move::Back(MovedBack(_, task))) = event;
    let call = Call::new(Handler::Ordered, task, &job, journal);
    call.record(Step::Started)?;
    call.work().await;
    call.succeed_or_stumble()
}

#[on_domain_event("chaos.paid", id = "book", backoff = "20ms")]
async fn book(
    Paid(task): Paid,
    tx: &mut Transaction<'_, Database>,
    job: Context,
    State(journal): State<Journal>,
) -> Result<()> {
    let call = Call::new(Handler::Book, task, &job, journal);
    call.record(Step::Started)?;
    let insert = sqlx::query("INSERT INTO bookings VALUES ($1)").bind(task.id);
    call.note_cancellation(insert.execute(&mut **tx).await)?;
    call.note_cancellation(publish(tx, &Booked(task)).await)?;
    call.work().await;
    call.succeed_or_stumble()
}

#[on_domain_event("chaos.booked", id = "receipt", backoff = "20ms")]
async fn receipt(
    Booked(task): Booked,
    tx: &mut Transaction<'_, Database>,
    job: Context,
    State(journal): State<Journal>,
) -> Result<()> {
    let call = Call::new(Handler::Receipt, task, &job, journal);
    call.record(Step::Started)?;
    call.work().await;
    let insert = sqlx::query("INSERT INTO receipts VALUES ($1)").bind(task.id);
    call.note_cancellation(insert.execute(&mut **tx).await)?;
    call.record(Step::Succeeded)
}
