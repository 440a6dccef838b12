//! Whether anything is stuck, why, and what to do about it.

use std::collections::BTreeMap;

use outbox_core::__private::BULLMQ;
use serde::Serialize;

use crate::phrases::{age, counted};
use crate::store::{BlockedKey, HandlerInfo, Overview, Result, Store};

const LONG_WAIT_MS: i64 = 60_000;
const KEYS_NAMED: i64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    Ok,
    /// It deserves a look.
    Warning,
    /// Work is stuck until someone acts.
    Problem,
}

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub text: String,
    pub remedy: Option<String>,
}

#[derive(Default)]
pub(crate) struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn add(
        &mut self,
        check: &'static str,
        level: Level,
        text: String,
        remedy: impl Into<String>,
    ) {
        self.0.push(Finding { check, level, text, remedy: Some(remedy.into()) });
    }

    /// Says that a check passed, unless it found something.
    pub fn otherwise(&mut self, check: &'static str, text: impl Into<String>) {
        if self.0.iter().all(|finding| finding.check != check) {
            self.0.push(Finding { check, level: Level::Ok, text: text.into(), remedy: None });
        }
    }

    pub fn worst(&self) -> Level {
        self.0.iter().map(|finding| finding.level).max().unwrap_or(Level::Ok)
    }

    /// Adds what the outbox's own tables tell.
    pub async fn diagnose(&mut self, store: &Store, overview: &Overview) -> Result<()> {
        self.relay(overview);
        self.queues(overview);
        overview.handlers.iter().for_each(|handler| self.handler(handler));
        self.otherwise("handlers", "none is missing, paused or behind");
        if overview.handlers.iter().any(|handler| handler.blocked > 0) {
            store.blocked_keys(KEYS_NAMED).await?.iter().for_each(|key| self.key(key));
        }
        self.otherwise("keys", "none is blocked");
        self.dead(overview);
        Ok(())
    }

    fn relay(&mut self, Overview { events, handlers, workers, .. }: &Overview) {
        let relays = || workers.iter().filter(|worker| worker.relays);
        let level = if events.lag_ms > 0 { Level::Problem } else { Level::Warning };
        let waited = age(events.lag_ms);
        if handlers.is_empty() {
            self.add(
                "relay",
                level,
                "no handler is recorded, so events wait".into(),
                "`run` or `migrate` a worker, or start `relay --bullmq`",
            );
        } else if relays().next().is_none() {
            let text = match level {
                Level::Problem => format!("no relay is running, and events have waited {waited}"),
                _ => "no relay is running".into(),
            };
            self.add(
                "relay",
                level,
                text,
                "start a worker without --no-relay, or `outbox-worker relay`",
            );
        } else if events.lag_ms > LONG_WAIT_MS {
            let text = format!("an event has waited {waited} for the relay");
            self.add(
                "relay",
                Level::Warning,
                text,
                "see a relay's log, and look for a transaction that locks outbox_events",
            );
        } else if workers.iter().any(|worker| worker.uses_redis)
            && !relays().any(|relay| relay.uses_redis)
        {
            let text = "workers wait on Redis, and no relay offers jobs there".into();
            self.add("relay", Level::Problem, text, "give the relays the same REDIS_URL");
        }
        self.otherwise("relay", format!("{} running", counted(relays().count() as u64, "relay")));
    }

    fn queues(&mut self, overview: &Overview) {
        let mut queues: BTreeMap<_, Vec<&HandlerInfo>> = BTreeMap::new();
        for handler in
            overview.handlers.iter().filter(|handler| !handler.retired && !handler.missing)
        {
            queues.entry((&handler.service, &handler.queue)).or_default().push(handler);
        }
        for ((service, queue), handlers) in queues {
            let unserved: Vec<_> = handlers.iter().filter(|handler| handler.workers == 0).collect();
            let waiting: i64 = unserved.iter().map(|handler| handler.backlog).sum();
            let level = if waiting > 0 { Level::Problem } else { Level::Warning };
            let waiting = counted(waiting, "job");
            if unserved.len() == handlers.len() {
                let text =
                    format!("queue {queue} of {service} has no worker, and {waiting} waiting");
                let remedy = if handlers.iter().all(|handler| handler.id.starts_with(BULLMQ)) {
                    format!("start a relay of {service} with its --bullmq settings")
                } else {
                    format!("start a worker of {service} that serves it: `run --queue {queue}`")
                };
                self.add("queues", level, text, remedy);
            } else if !unserved.is_empty() {
                let ids: Vec<_> = unserved.iter().map(|handler| handler.id.as_str()).collect();
                let text = format!(
                    "the workers on queue {queue} lack {}, with {waiting} waiting",
                    ids.join(", ")
                );
                self.add(
                    "queues",
                    level,
                    text,
                    "deploy the release that has it, or `handlers retire` it",
                );
            }
        }
        self.otherwise("queues", "each has a worker");
    }

    fn handler(&mut self, handler: &HandlerInfo) {
        let (id, waiting) = (&handler.id, counted(handler.backlog, "job"));
        if handler.retired {
            let text = format!(
                "{id} is retired, and keeps {}",
                counted(handler.backlog + handler.dead, "job")
            );
            self.add(
                "handlers",
                Level::Warning,
                text,
                format!("`handlers retire {id} --discard-jobs`"),
            );
        } else if handler.missing {
            let text = format!(
                "{id} is missing from the workers of {}, so its jobs go dead",
                handler.service
            );
            let remedy = format!(
                "deploy it again, give its successor `aliases = [\"{id}\"]`, or `handlers retire {id}`"
            );
            self.add("handlers", Level::Problem, text, remedy);
        } else if handler.paused {
            let remedy = format!("`resume --handler {id}`, or `resume --queue {}`", handler.queue);
            self.add(
                "handlers",
                Level::Warning,
                format!("{id} is paused, with {waiting} waiting"),
                remedy,
            );
        } else if handler.parked > 0 {
            let text = format!(
                "{id} has {} that its workers cannot read",
                counted(handler.parked, "event")
            );
            self.add(
                "handlers",
                Level::Problem,
                text,
                "deploy a worker that knows their type and version",
            );
        } else if let Some(oldest) = handler.oldest_ms.filter(|&oldest| oldest > LONG_WAIT_MS)
            && handler.workers > 0
            && id.starts_with(BULLMQ)
        {
            let text =
                format!("{id} has {waiting} waiting for BullMQ, the oldest for {}", age(oldest));
            self.add("handlers", Level::Problem, text, "a relay's log has the cause");
        } else if handler.workers > 0 && handler.lag_ms > LONG_WAIT_MS {
            let text = format!("{id} is {} behind, with {waiting} waiting", age(handler.lag_ms));
            self.add(
                "handlers",
                Level::Warning,
                text,
                "add workers, or raise --concurrency or the handler's limits",
            );
        }
    }

    fn key(&mut self, blocked: &BlockedKey) {
        let BlockedKey { handler_id, key, dead, behind, .. } = blocked;
        let (job, state) = (blocked.first_job(), if *dead { "dead" } else { "retrying" });
        let text = format!(
            "{handler_id} has {} of key {key} behind one that is {state}",
            counted(*behind, "job")
        );
        if *dead {
            self.add("keys", Level::Problem, text, format!("`dead retry {job}`, or discard it"));
        } else {
            self.add(
                "keys",
                Level::Warning,
                text,
                format!("`event show {}` has its error", job.event),
            );
        }
    }

    fn dead(&mut self, Overview { events, jobs, .. }: &Overview) {
        if jobs.dead > 0 {
            let remedy = "`dead list` has the causes; mend them, and `dead retry`";
            self.add("dead", Level::Warning, counted(jobs.dead, "dead job"), remedy);
        }
        if events.dead > 0 {
            let text = format!("{} that no handler subscribes to", counted(events.dead, "event"));
            self.add(
                "dead",
                Level::Warning,
                text,
                "deploy a handler or register the BullMQ queue, and `dead retry --events --all`",
            );
        }
        self.otherwise("dead", "no job or event is dead");
    }
}
