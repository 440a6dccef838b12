//! Instruments of the `metrics` crate. docs/telemetry.md lists them.

use std::collections::HashMap;
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use crate::queue::process::InstanceStatus;
use crate::scheduler::{Ending, Finished};
use crate::store::admin::HandlerInfo;

/// One handler's instruments, looked up once.
pub(crate) struct HandlerMetrics {
    done: Counter,
    failed: Counter,
    deferred: Counter,
    durations: Histogram,
}

impl HandlerMetrics {
    pub fn new(handler: &str) -> Self {
        // A counter that appears only with its first increase hides that one from `increase()`.
        deaths(handler).increment(0);
        let attempts = |outcome| counter!("outbox_attempts_total", "handler" => handler.to_owned(), "outcome" => outcome);
        Self {
            done: attempts("done"),
            failed: attempts("failed"),
            deferred: attempts("deferred"),
            durations: histogram!("outbox_job_duration_seconds", "handler" => handler.to_owned()),
        }
    }

    pub fn record(&self, finished: &Finished) {
        let attempts = match finished.ending {
            Ending::Done => &self.done,
            Ending::Failed => &self.failed,
            Ending::Deferred => &self.deferred,
        };
        attempts.increment(finished.jobs as u64);
        self.durations.record(finished.took);
    }
}

pub(super) fn deaths(handler: &str) -> Counter {
    counter!("outbox_jobs_died_total", "handler" => handler.to_owned())
}

/// Counts an instance as it starts, and as it ends. One step may do both.
pub(crate) fn count_instance(process: &'static str, [before, after]: [InstanceStatus; 2]) {
    let count = |change| {
        counter!("outbox_instances_total", "process" => process, "change" => change).increment(1)
    };
    if before != after && before == InstanceStatus::Waiting {
        count("started");
    }
    if before != after && after != InstanceStatus::Open {
        count(after.as_str());
    }
}

pub(crate) fn count_relayed(events: usize) {
    counter!("outbox_events_relayed_total").increment(events as u64);
}

/// Counts repeats too.
pub(crate) fn count_received(source: &str, messages: usize) {
    counter!("outbox_messages_received_total", "source" => source.to_owned())
        .increment(messages as u64);
}

/// Not a number while the other system does not say, so that an old value is not taken for today's.
pub(crate) fn set_source_lag(source: &str, messages: Option<u64>) {
    gauge!("outbox_source_lag_messages", "source" => source.to_owned())
        .set(messages.map_or(f64::NAN, |messages| messages as f64));
}

/// This one needs no database, so it moves when the others cannot.
pub(crate) fn set_ready(service: &str, is_ready: bool) {
    gauge!("outbox_worker_ready", "service" => service.to_owned()).set(f64::from(is_ready));
}

/// The state of the whole outbox, which every process reports alike.
#[derive(Default)]
pub(crate) struct Gauges {
    shown: HashMap<(&'static str, String), Gauge>,
}

impl Gauges {
    pub fn set(&mut self, handlers: &[HandlerInfo], relay_lag: Duration, dead_events: i64) {
        gauge!("outbox_relay_lag_seconds").set(relay_lag);
        gauge!("outbox_dead_events").set(dead_events as f64);
        let mut gone = std::mem::take(&mut self.shown);
        for handler in handlers {
            for (name, value) in [
                ("outbox_handler_lag_seconds", handler.lag().as_secs_f64()),
                ("outbox_handler_backlog", handler.backlog() as f64),
                ("outbox_handler_paused_backlog", handler.paused_backlog() as f64),
                ("outbox_handler_dead_jobs", handler.dead() as f64),
                ("outbox_handler_workers", handler.workers() as f64),
                ("outbox_handler_paused", handler.is_paused().into()),
            ] {
                let key = (name, handler.id().to_owned());
                let register = || gauge!(name, "handler" => handler.id().to_owned());
                let gauge = gone.remove(&key).unwrap_or_else(register);
                gauge.set(value);
                self.shown.insert(key, gauge);
            }
        }
        // A gauge cannot be taken back, and a retired handler's must not keep an alert firing.
        gone.values().for_each(|gauge| gauge.set(0));
    }
}
