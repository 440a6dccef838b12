//! A handler whose jobs die as their event says, and reactions to that.

use outbox_core::{
    Context, Death, DomainEvent, HandlerError, HandlerResult, RawEvent, State, on_dead,
    on_domain_event,
};
use outbox_worker::Builder;
use serde::{Deserialize, Serialize};

use crate::in_process::{Shared, builder};
use crate::support::*;

#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("react.charge")]
pub struct Charge {
    #[domain_event(key)]
    pub key: String,
    /// Its first word says what the handlers do.
    pub label: String,
}

pub fn charge(key: &str, label: &str) -> Charge {
    Charge { key: key.into(), label: label.into() }
}

/// What the handlers have seen, each line after the handler's short name.
#[derive(Clone, Default)]
pub struct Seen(Shared<Vec<(&'static str, String)>>);

impl Seen {
    pub fn note(&self, handler: &'static str, line: impl Into<String>) {
        self.0.lock().push((handler, line.into()));
    }

    pub fn by(&self, handler: &str) -> Vec<String> {
        let seen = self.0.lock();
        seen.iter().filter(|(own, _)| *own == handler).map(|(_, line)| line.clone()).collect()
    }

    pub fn sorted(&self, handler: &str) -> Vec<String> {
        let mut lines = self.by(handler);
        lines.sort();
        lines
    }
}

async fn play(Charge { label, .. }: Charge, seen: &Seen) -> HandlerResult {
    seen.note("charge", &label);
    match label.split(' ').next() {
        Some("fail" | "flaky") => Err("declined".into()),
        Some("refuse") => {
            let runs = seen.by("charge").iter().filter(|other| **other == label).count();
            Err(HandlerError::unrecoverable(format!("run {runs} of {label}")))
        }
        Some("panic") => panic_quietly("broken"),
        Some("hang") => std::future::pending().await,
        _ => Ok(()),
    }
}

#[on_domain_event(
    "react.charge",
    id = "react.charge",
    aliases = ["react.former"],
    attempts = 2,
    backoff = "1ms",
    timeout = "1s"
)]
async fn unordered(event: Charge, seen: State<Seen>) -> HandlerResult {
    play(event, &seen).await
}

#[on_domain_event("react.charge", id = "react.ordered", ordered, attempts = 1)]
async fn ordered(event: Charge, seen: State<Seen>) -> HandlerResult {
    play(event, &seen).await
}

#[on_dead("react.former", id = "react.raw")]
async fn raw(event: RawEvent, death: Death, seen: State<Seen>) {
    let (key, attempts, error) = (event.key().unwrap_or("-"), death.attempts(), death.error());
    seen.note("raw", format!("{key} {attempts} {error}"));
}

#[on_dead("react.charge", id = "react.typed", ordered, attempts = 2, backoff = "1ms")]
async fn typed(event: Charge, job: Context, seen: State<Seen>) -> HandlerResult {
    if event.label.starts_with("flaky") && job.attempt() == 1 {
        return Err("not yet".into());
    }
    seen.note("typed", event.label);
    Ok(())
}

#[on_dead("react.typed", id = "react.last_resort")]
async fn last_resort(event: RawEvent, death: Death, seen: State<Seen>) {
    seen.note("last resort", format!("{} {}", event.payload(), death.error()));
}

pub fn worker(outbox: &Outbox, handlers: &[&str], seen: &Seen) -> Builder {
    builder(outbox, handlers).state(seen.clone())
}

pub async fn drain(outbox: &Outbox, handlers: &[&str], seen: &Seen) -> Result<()> {
    Ok(worker(outbox, handlers, seen).build().await?.run_until_idle().await?)
}

/// Makes the jobs of the pending events, and runs none.
pub async fn relay(outbox: &Outbox) -> Result<()> {
    outbox.cli(["relay"]).drain().await.map(drop)
}

/// Leaves the chunks that meet a condition as a worker does that they have crashed for the last time.
pub async fn crash_for_the_last_time(outbox: &Outbox, condition: &str) -> Result<()> {
    let orphan = format!(
        "UPDATE outbox_jobs SET state = 'running', owner = 1, generation = 1, crashes = 6 WHERE {condition}"
    );
    Ok(outbox.database().execute(&orphan).await?)
}
