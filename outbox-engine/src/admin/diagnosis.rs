//! What the outbox's own tables tell: whether anything is stuck, why, and what to do about it.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::{Diagnosis, HandlerInfo, Level, Result, Status};
use crate::phrases::{age, counted};
use crate::queue::PROTOCOL;
use crate::store::admin::AdminStore;
use crate::wakeup::REDIS_IS_AWAY;

pub(super) const LONG_WAIT: Duration = Duration::from_secs(60);

impl Diagnosis {
    pub(super) async fn check_work(&mut self, store: &AdminStore, status: &Status) -> Result<()> {
        self.protocols(status);
        self.workers(status);
        self.relay(status);
        self.queues(status);
        self.check_handlers(store, status).await?;
        self.tenants(status);
        self.processes(status);
        self.sources(status);
        self.dead(status);
        Ok(())
    }

    fn protocols(&mut self, status: &Status) {
        let older: Vec<_> = status.workers().iter().filter(|worker| worker.is_older()).collect();
        let waiting = status
            .handlers()
            .iter()
            .filter(|handler| handler.waits_for_upgrade() || handler.held() > 0);
        for handler in waiting.filter(|handler| !handler.is_retired()) {
            let (id, jobs) = (handler.id(), counted(handler.held(), "job"));
            let (waits_for, remedy) = match older.first() {
                Some(worker) => (
                    format!("{} of an older one to end", counted(older.len() as u64, "worker")),
                    format!("finish the rollout: one is {}", worker.whereabouts()),
                ),
                None => {
                    ("a worker that has it".into(), format!("start one, or `handlers retire {id}`"))
                }
            };
            let text = format!(
                "{id} needs protocol {PROTOCOL} and waits for {waits_for}, with {jobs} held"
            );
            self.add("protocols", Level::Warning, text, remedy);
        }
        let served = format!("protocols from {} on are served", status.schema().oldest_protocol());
        let in_use = status.workers_by_protocol().map(|(protocol, workers)| {
            format!("{} at protocol {protocol}", counted(workers, "worker"))
        });
        self.otherwise(
            "protocols",
            std::iter::once(served).chain(in_use).collect::<Vec<_>>().join("; "),
        );
    }

    fn workers(&mut self, status: &Status) {
        for worker in status.workers() {
            // Several tasks may fail of one cause, which is what follows the first colon.
            let mut causes = HashSet::new();
            let is_new = |trouble: &&str| {
                causes.insert(
                    trouble.split_once(": ").map_or(*trouble, |(_, cause)| cause).to_owned(),
                )
            };
            for trouble in worker.troubles().filter(is_new) {
                let text = format!("in {}, {trouble}", worker.whereabouts());
                // Without Redis, jobs only come a little later.
                let level = if trouble.starts_with(REDIS_IS_AWAY) {
                    Level::Warning
                } else {
                    Level::Problem
                };
                self.add("workers", level, text, "see that worker's log");
            }
        }
    }

    fn relay(&mut self, status: &Status) {
        let (events, handlers, workers) = (status.events(), status.handlers(), status.workers());
        let relays = || workers.iter().filter(|worker| worker.relays());
        let level = if !events.lag().is_zero() { Level::Problem } else { Level::Warning };
        let waited = age(events.lag());
        if handlers.is_empty() {
            self.add(
                "relay",
                level,
                "no handler is recorded, so events wait".into(),
                "`run` or `migrate` a worker, or start a `relay` that has a sink",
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
        } else if events.lag() > LONG_WAIT {
            let text = format!("an event has waited {waited} for the relay");
            self.add(
                "relay",
                Level::Problem,
                text,
                "see a relay's log, and look for a transaction that locks outbox_events",
            );
        } else if workers.iter().any(|worker| worker.uses_redis())
            && !relays().any(|relay| relay.uses_redis())
        {
            let text = "workers wait on Redis, and no relay offers jobs there".into();
            self.add("relay", Level::Problem, text, "give the relays the same REDIS_URL");
        }
        self.otherwise("relay", format!("{} running", counted(relays().count() as u64, "relay")));
    }

    fn queues(&mut self, status: &Status) {
        let mut queues: BTreeMap<_, Vec<&HandlerInfo>> = BTreeMap::new();
        for handler in status
            .handlers()
            .iter()
            .filter(|handler| !handler.is_retired() && !handler.is_missing())
        {
            queues.entry((handler.service(), handler.queue())).or_default().push(handler);
        }
        for ((service, queue), handlers) in queues {
            let unserved: Vec<_> =
                handlers.iter().filter(|handler| handler.workers() == 0).collect();
            let waiting: u64 =
                unserved.iter().map(|handler| handler.backlog() - handler.paused_backlog()).sum();
            let level = if waiting > 0 { Level::Problem } else { Level::Warning };
            let waiting = counted(waiting, "job");
            if unserved.len() == handlers.len() {
                let text =
                    format!("queue {queue} of {service} has no worker, and {waiting} waiting");
                let remedy = if let Some(sink) = handlers.iter().find_map(|handler| handler.sink())
                    && handlers.iter().all(|handler| handler.sink().is_some())
                {
                    format!("start a relay of {service} with its settings for {sink}")
                } else {
                    format!("start a worker of {service} that serves it: `run --queue {queue}`")
                };
                self.add("queues", level, text, remedy);
            } else if !unserved.is_empty() {
                let ids: Vec<_> = unserved.iter().map(|handler| handler.id()).collect();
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

    fn tenants(&mut self, status: &Status) {
        let pauses = status.paused_tenants();
        if !pauses.is_empty()
            && let Some(worker) = status.workers().iter().find(|worker| worker.is_older())
        {
            let text = format!(
                "{}, is of an older release, and runs the jobs of paused tenants",
                worker.whereabouts()
            );
            self.add("tenants", Level::Problem, text, "replace it, or pause the whole handler");
        }
        for pause in pauses {
            let (tenant, word) = (pause.tenant(), shell_word(pause.tenant()).unwrap_or("TENANT"));
            let (handlers, flag) = match pause.handler_id() {
                Some(id) => (id, format!(" --handler {id}")),
                None => ("every handler", String::new()),
            };
            let text = format!("the tenant {tenant:?} is paused for {handlers}");
            self.add("tenants", Level::Warning, text, format!("`resume --tenant {word}{flag}`"));
        }
        let unnamed = status.paused_tenants_total().saturating_sub(pauses.len() as u64);
        if unnamed > 0 {
            let text = format!("tenants have {}", counted(unnamed, "more pause"));
            let remedy = "the table outbox_paused_tenants has them all";
            self.add("tenants", Level::Warning, text, remedy);
        }
        self.otherwise("tenants", "none is paused");
    }

    fn processes(&mut self, status: &Status) {
        for process in status.processes() {
            let name = process.name();
            if process.stuck() > 0 {
                let text = format!(
                    "{name} has {} stuck on a dead step",
                    counted(process.stuck(), "instance")
                );
                let remedy = format!(
                    "`process list {name} --stuck`; mend the cause and `dead retry`, or discard the job"
                );
                self.add("processes", Level::Problem, text, remedy);
            }
            if process.idle() > 0 {
                let idle = counted(process.idle(), "open instance");
                let text = format!("{name} has {idle} with no timer, and no event for a day");
                let remedy = format!(
                    "`process list {name} --idle`; `process cancel` those that wait in vain, or set a timer"
                );
                self.add("processes", Level::Warning, text, remedy);
            }
        }
        if !status.processes().is_empty() {
            self.otherwise("processes", "no instance is stuck or idle");
        }
    }

    fn sources(&mut self, status: &Status) {
        for source in status.sources() {
            let (name, service) = (source.name(), source.service());
            if !source.is_live() {
                let text = format!("no worker of {service} receives from {name}");
                let remedy =
                    "start one that does. A source that was removed is forgotten after a day";
                self.add("sources", Level::Warning, text, remedy);
            } else if let Some(lag @ 1..) = source.lag()
                && source.since_progress() > LONG_WAIT
            {
                let (waiting, silence) = (counted(lag, "message"), age(source.since_progress()));
                let text = format!("{name} has {waiting} waiting, and none has come for {silence}");
                let remedy =
                    format!("see the log of a worker of {service}, and who else consumes it");
                self.add("sources", Level::Problem, text, remedy);
            }
        }
        if !status.sources().is_empty() {
            self.otherwise("sources", "each has a worker");
        }
    }

    fn dead(&mut self, status: &Status) {
        let (events, jobs) = (status.events(), status.jobs());
        if jobs.dead() > 0 {
            let remedy = "`dead list` has the causes; mend them, and `dead retry`";
            self.add("dead", Level::Warning, counted(jobs.dead(), "dead job"), remedy);
        }
        if events.dead() > 0 {
            let text = format!("{} that no handler subscribes to", counted(events.dead(), "event"));
            self.add(
                "dead",
                Level::Warning,
                text,
                "`dead list --events` has the causes. Deploy a handler or a sink for them, and \
                 `dead retry --events --all`; but first discard any of the type outbox:unreadable",
            );
        }
        self.otherwise("dead", "no job or event is dead");
    }
}

/// The text, if a command that has it is safe to paste into a shell.
fn shell_word(text: &str) -> Option<&str> {
    let is_plain =
        |character: char| character.is_ascii_alphanumeric() || "-_.:@/".contains(character);
    (text.chars().all(is_plain) && !text.starts_with('-')).then_some(text)
}
