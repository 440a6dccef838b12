//! What is wrong with single handlers: missing, paused, behind, failing, or blocked on a key.

use std::time::Duration;

use super::diagnosis::LONG_WAIT;
use super::{Diagnosis, Finding, HandlerInfo, HandlerState, Level, Result, Status};
use crate::convert::duration;
use crate::phrases::{age, counted};
use crate::store::admin::{AdminStore, BlockedKey, FailureStreak};
use crate::store::cause_of;

const MAX_KEYS_NAMED: i64 = 10;
/// This many failures in a row are a problem while the last is recent.
const MANY_FAILURES: u64 = 10;
const RECENT: Duration = Duration::from_secs(300);
/// This many are one if they have gone on for a [long wait](LONG_WAIT), and jobs are retrying.
const FEW_FAILURES: u64 = 3;
/// Twice the longest wait of the default backoff. After that, no worker that reports has been trying.
const STALE_STREAK: Duration = Duration::from_secs(7200);

impl Diagnosis {
    pub(super) async fn check_handlers(
        &mut self,
        store: &AdminStore,
        status: &Status,
    ) -> Result<()> {
        let has_paused = status.handlers().iter().any(HandlerInfo::is_paused);
        let paused_queues = if has_paused { store.paused_queues().await? } else { Vec::new() };
        paused_queues.iter().for_each(|queue| self.paused_queue(queue, status.handlers()));
        for handler in status.handlers() {
            self.handler(handler, paused_queues.iter().any(|queue| queue == handler.queue()));
        }
        self.reactions(status.handlers());
        for streak in store.failure_streaks(FEW_FAILURES, STALE_STREAK).await? {
            self.streak(&streak, status);
        }
        status.handlers().iter().for_each(|handler| self.retries(handler));
        self.otherwise("handlers", "none is missing, failing, paused or behind");
        if status.handlers().iter().any(|handler| handler.blocked() > 0) {
            store.blocked_keys(MAX_KEYS_NAMED).await?.iter().for_each(|key| self.key(key));
        }
        self.otherwise("keys", "none is blocked");
        Ok(())
    }

    /// A worker can check only the targets that are in its own program, and only as it starts.
    fn reactions(&mut self, handlers: &[HandlerInfo]) {
        let active = || handlers.iter().filter(|handler| !handler.is_retired());
        for reaction in active() {
            let Some(name) = reaction.on_dead() else { continue };
            let flaw = match active().find(|target| target.id() == name) {
                None => "which is retired or not recorded",
                Some(target) if !reaction.can_react_to(target) => "but none of its event types",
                Some(_) => continue,
            };
            let text = format!("{} takes the dead jobs of {name}, {flaw}", reaction.id());
            self.add("handlers", Level::Warning, text, "correct its `on_dead`, or remove it");
        }
    }

    /// One finding for all of its handlers.
    fn paused_queue(&mut self, queue: &str, handlers: &[HandlerInfo]) {
        let own =
            || handlers.iter().filter(|handler| handler.queue() == queue && !handler.is_retired());
        let (handlers, jobs) = (own().count() as u64, own().map(HandlerInfo::backlog).sum::<u64>());
        let (handlers, jobs) = (counted(handlers, "handler"), counted(jobs, "job"));
        let text = format!("the queue {queue} is paused, with {handlers} and {jobs} waiting");
        self.add("handlers", Level::Warning, text, format!("`resume --queue {queue}`"));
    }

    /// A handler that also has successes has no streak, however many of its jobs fail.
    fn retries(&mut self, handler: &HandlerInfo) {
        let (id, is_working) = (handler.id(), handler.state() == HandlerState::Working);
        let has_streak =
            |finding: &Finding| finding.text().starts_with(&format!("{id} has failed its last"));
        if let Some(oldest) = handler.oldest().filter(|&oldest| oldest > LONG_WAIT)
            && is_working
            && handler.is_retrying()
            && !self.findings().iter().any(has_streak)
        {
            let (retrying, open) = (handler.retrying(), counted(handler.backlog(), "open job"));
            let text = format!(
                "{id} is retrying {retrying} of its {open}, the oldest for {}",
                age(oldest)
            );
            self.add(
                "handlers",
                Level::Warning,
                text,
                format!("`handlers jobs {id} --state retrying` has the errors"),
            );
        }
    }

    fn handler(&mut self, handler: &HandlerInfo, queue_is_paused: bool) {
        let (id, waiting) = (handler.id(), counted(handler.backlog(), "job"));
        if handler.is_retired() {
            let text = format!(
                "{id} is retired, and keeps {}",
                counted(handler.backlog() + handler.dead(), "job")
            );
            self.add(
                "handlers",
                Level::Warning,
                text,
                format!("`handlers retire {id} --discard-jobs`"),
            );
        } else if handler.is_missing() {
            let text = format!(
                "{id} is missing from the workers of {}, so its jobs go dead",
                handler.service()
            );
            let remedy = format!(
                "deploy it again, give its successor `aliases = [\"{id}\"]`, or `handlers retire {id}`"
            );
            self.add("handlers", Level::Problem, text, remedy);
        } else if handler.is_paused() {
            if !queue_is_paused {
                let text = format!("{id} is paused, with {waiting} waiting");
                self.add("handlers", Level::Warning, text, format!("`resume --handler {id}`"));
            }
        } else if handler.parked() > 0 {
            let text = format!(
                "{id} has {} that its workers cannot read",
                counted(handler.parked(), "event")
            );
            self.add(
                "handlers",
                Level::Problem,
                text,
                "deploy a worker that knows their type and version",
            );
        } else if let Some(oldest) = handler.oldest().filter(|&oldest| oldest > LONG_WAIT)
            && handler.workers() > 0
            && let Some(sink) = handler.sink()
        {
            let text =
                format!("{id} has {waiting} waiting for {sink}, the oldest for {}", age(oldest));
            self.add("handlers", Level::Problem, text, "a relay's log has the cause");
        } else if handler.workers() > 0 && handler.lag() > LONG_WAIT {
            let text = format!("{id} is {} behind, with {waiting} waiting", age(handler.lag()));
            self.add(
                "handlers",
                Level::Warning,
                text,
                "add workers, or raise --concurrency or the handler's limits",
            );
        }
    }

    fn streak(&mut self, streak: &FailureStreak, status: &Status) {
        let FailureStreak { handler_id: id, failures, first_ms_ago, last_ms_ago, error } = streak;
        let is_meant = |handler: &&HandlerInfo| handler.id() == id && !handler.is_retired();
        let Some(handler) = status.handlers().iter().find(is_meant) else { return };
        let is_failing = *failures >= MANY_FAILURES && duration(*last_ms_ago) <= RECENT
            || duration(*first_ms_ago) >= LONG_WAIT && handler.is_retrying();
        if is_failing && !handler.is_paused() {
            let cause = error.as_ref().map(|error| format!(": {}", cause_of(error)));
            let text = format!(
                "{id} has failed its last {failures} attempts{}",
                cause.unwrap_or_default()
            );
            let remedy = format!(
                "`handlers jobs {id} --state retrying` has the errors; `pause --handler {id}` saves its jobs' attempts meanwhile"
            );
            self.add("handlers", Level::Problem, text, remedy);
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
}
