//! A process whose steps do as their event says, and keep a log in the state.

use outbox_core::{
    Context, Death, DomainEvent, HandlerError, HandlerResult, State, Step, on_domain_event, process,
};
use outbox_worker::admin::InstanceDetails;
use outbox_worker::{Builder, ErrorKind};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::in_process::{Shared, admin, builder};
use crate::support::*;

pub const PROCESS: &str = "scripted";

macro_rules! events {
    ($($event:ident $name:literal,)+) => {$(
        #[derive(Serialize, Deserialize, DomainEvent)]
        #[domain_event($name)]
        pub struct $event {
            pub id: Option<String>,
            /// Commands for [`Scripted::play`], joined by commas.
            pub script: String,
        }
    )+};
}
events! { Begun "scripted.opened", Noted "scripted.noted", Hinted "scripted.hinted", Asked "scripted.asked", }

/// A step that says `gated` fails until this is set.
pub type Gate = Shared<bool>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Scripted {
    pub log: Vec<String>,
}

#[process("scripted", early = "1h", attempts = 2, backoff = "1ms")]
impl Scripted {
    #[start("scripted.opened", by = id)]
    async fn opened(
        event: Begun,
        step: &mut Step,
        gate: State<Gate>,
    ) -> Result<Self, HandlerError> {
        let mut state = Self::default();
        state.play(event.script, step, &gate).await?;
        Ok(state)
    }

    #[on("scripted.noted", by = id)]
    async fn noted(
        &mut self,
        event: Noted,
        step: &mut Step,
        gate: State<Gate>,
        job: Context,
    ) -> HandlerResult {
        let is_flaky = event.script.ends_with("flaky") && job.attempt() == 1;
        self.play(event.script, step, &gate).await?;
        if is_flaky { Err("not yet".into()) } else { Ok(()) }
    }

    #[on("scripted.hinted", by = id, if_started)]
    async fn hinted(&mut self, event: Hinted) {
        self.log.push(event.script);
    }

    #[on_late("scripted.noted", by = id)]
    async fn late(&mut self, event: Noted) {
        self.log.push(format!("late {}", event.script));
    }

    #[on_timer("a")]
    async fn timer_a(&mut self, job: Context) {
        self.log
            .push(job.tenant().map_or("timer a".into(), |tenant| format!("timer a of {tenant}")));
    }

    #[on_timer("b")]
    async fn timer_b(&mut self, step: &mut Step) {
        self.log.push("timer b".into());
        step.finish("expired");
    }

    #[on_dead("scripted.outside", by = id)]
    async fn refused(&mut self, event: Asked, death: Death) {
        self.log.push(format!("{}: {}", event.script, death.error()));
    }

    #[on_cancel]
    async fn cancelled(&mut self) {
        self.log.push("cancelled".into());
    }

    async fn play(&mut self, script: String, step: &mut Step, gate: &Gate) -> HandlerResult {
        self.log.push(script.clone());
        for command in script.split(',') {
            match Vec::from_iter(command.split_whitespace())[..] {
                ["set", timer, seconds] => {
                    step.set_timer(timer, Duration::from_secs(seconds.parse()?))
                }
                ["stop", timer] => step.cancel_timer(timer),
                ["finish"] => step.finish("done"),
                ["gated"] if !*gate.lock() => return Err("the gate is shut".into()),
                ["grow"] => self.log.push("x".repeat(1 << 20)),
                ["panic"] => panic_quietly("broken"),
                _ => tokio::task::yield_now().await,
            }
        }
        Ok(())
    }
}

#[on_domain_event("scripted.asked", id = "scripted.outside", attempts = 1)]
async fn outside(_: Asked) -> HandlerResult {
    Err("declined".into())
}

pub const HANDLERS: [&str; 2] = [PROCESS, "scripted.outside"];

pub fn worker(outbox: &Outbox, gate: &Gate) -> Builder {
    builder(outbox, &HANDLERS).state(gate.clone())
}

pub async fn drain(outbox: &Outbox, gate: &Gate) -> Result<()> {
    Ok(worker(outbox, gate).build().await?.run_until_idle().await?)
}

/// An event such as `noted`, for the instance `id`.
#[derive(Clone, Copy, Default)]
pub struct Sent<'s> {
    pub kind: &'s str,
    pub id: &'s str,
    pub script: &'s str,
    pub key: Option<&'s str>,
    pub tenant: Option<&'s str>,
}

/// With the id as its ordering key.
pub fn keyed<'s>(kind: &'s str, id: &'s str, script: &'s str) -> Sent<'s> {
    Sent { kind, id, script, key: Some(id), tenant: None }
}

pub fn keyless<'s>(kind: &'s str, id: &'s str, script: &'s str) -> Sent<'s> {
    Sent { key: None, ..keyed(kind, id, script) }
}

/// In one transaction.
pub async fn send(outbox: &Outbox, events: impl IntoIterator<Item = Sent<'_>>) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    for Sent { kind, id, script, key, tenant } in events {
        let payload = json!({ "id": (id != "-").then_some(id), "script": script }).to_string();
        let mut event = outbox_core::publish_raw(tx.open(), &format!("scripted.{kind}"), payload);
        if let Some(key) = key {
            event = event.key(key);
        }
        if let Some(tenant) = tenant {
            event = event.tenant(tenant);
        }
        event.await?;
    }
    Ok(tx.commit().await?)
}

pub async fn instance(outbox: &Outbox, id: &str) -> Result<Option<InstanceDetails>> {
    match admin(outbox).instance(PROCESS, id).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => Ok(Some(found?)),
    }
}

/// Empty until it has started.
pub async fn log(outbox: &Outbox, id: &str) -> Result<Vec<String>> {
    let state = instance(outbox, id)
        .await?
        .and_then(|found| found.state().map(serde_json::from_str::<Scripted>));
    Ok(state.transpose()?.unwrap_or_default().log)
}

pub async fn kinds(outbox: &Outbox, id: &str) -> Result<Vec<&'static str>> {
    let found = instance(outbox, id).await?.context("no such instance")?;
    Ok(found.history().iter().map(|entry| entry.kind().as_str()).collect())
}

/// The state of each job that waits or has failed.
pub async fn pending(outbox: &Outbox, id: &str) -> Result<Vec<String>> {
    let found = instance(outbox, id).await?;
    Ok(found.iter().flat_map(InstanceDetails::pending).map(|job| job.state().to_owned()).collect())
}
