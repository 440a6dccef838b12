//! What the runtime and the store say to each other.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use outbox_core::__private::{EventId, Lineage, StoredEvent};
use serde::{Deserialize, Serialize, Serializer};

/// The most jobs in one run, which keeps its row under the size at which Postgres compresses.
pub(crate) const RUN_LENGTH: usize = 200;

/// A job that was running in this many workers that died is a suspect: a worker takes only one
/// of a handler's at a time.
pub(crate) const CRASHES_TO_SUSPECT: i64 = 2;
/// From this many it runs with nothing else in the process, so the next crash is its own.
pub(crate) const CRASHES_TO_ISOLATE: i64 = 4;
pub(crate) const CRASHES_TO_DIE: i64 = 7;

/// One lease. A worker that loses its lease goes on under a new id.
pub(crate) type WorkerId = i64;

#[derive(Debug, Default)]
pub(crate) struct Relayed {
    /// No handler has been recorded yet, so nothing is relayed.
    pub unsubscribed: bool,
    pub events: usize,
    /// The batch was full.
    pub more: bool,
    /// Those that got jobs.
    pub subscriptions: Vec<i64>,
    /// The types of the events that were parked as dead.
    pub unhandled: Vec<String>,
    pub next_due: Option<Duration>,
}

#[derive(Debug, Default)]
pub(crate) struct Offered {
    pub runs: Vec<Offer>,
    /// Zero while runs wait to be claimed.
    pub next_due: Option<Duration>,
}

#[derive(Debug)]
#[cfg_attr(not(all(feature = "redis", feature = "postgres")), allow(dead_code))]
pub(crate) struct Offer {
    pub subscription: i64,
    pub run: i64,
    pub jobs: usize,
    /// It comes with all of its subscription's offers, so the earlier ones can go.
    pub afresh: bool,
}

/// News from another connection. It may be lost, so everything is polled for as well.
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) enum Hint {
    Events,
    Jobs(Vec<i64>),
    Anything,
}

pub(crate) struct Claim {
    pub worker: WorkerId,
    pub generation: i64,
    pub requests: Vec<Request>,
}

/// What a worker wants of one subscription.
#[derive(Debug, Serialize)]
pub(crate) struct Request {
    pub subscription: i64,
    pub want: usize,
    /// The longest run to hand out.
    pub piece: usize,
    /// The longest run of one ordering key.
    pub chain: usize,
    /// A run is one call of the handler, and counts as one against its `concurrency`.
    pub batch: bool,
    /// The only runs to consider.
    pub offers: Option<Vec<i64>>,
    /// Take from the suspects, those with at most this many crashes.
    pub suspect: Option<i64>,
}

/// The answer to a [`Request`].
#[derive(Debug)]
pub(crate) struct Grant {
    pub subscription: i64,
    pub runs: Vec<ClaimedRun>,
    pub policy: Policy,
    /// A limit allows nothing for this long.
    pub refused_for: Option<Duration>,
    /// When the next job that was left behind is due.
    pub next_due: Option<Duration>,
    /// Some of what was offered was left, and needs offering again.
    pub offer_again: bool,
    /// Events of any of the claim's runs that came with it.
    pub events: Vec<LoadedEvent>,
}

#[derive(Debug)]
pub(crate) struct ClaimedRun {
    pub id: i64,
    pub events: Vec<i64>,
    /// Its jobs share an ordering key, and run one after the other.
    pub keyed: bool,
    /// When the backfill that made it began.
    pub replay: Option<i64>,
    pub attempts: i64,
    pub crashes: i64,
}

/// A subscription's options as last recorded, which hold over those in this binary.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub attempts: i64,
    pub backoff: Duration,
    pub timeout: Duration,
    /// It has a `concurrency` or a `rate`.
    pub limited: bool,
}

#[derive(Debug)]
pub(crate) struct LoadedEvent {
    pub id: EventId,
    pub bytes: usize,
    /// `None` if it was over the size asked for.
    pub event: Option<StoredEvent>,
}

/// `extras` is a JSON array of version, correlation id, causation id and headers, if any is set.
pub(super) fn stored_event(
    id: EventId,
    event_type: String,
    payload: String,
    extras: Option<&str>,
) -> serde_json::Result<StoredEvent> {
    type Extras = (i64, Option<String>, Option<String>, Option<String>);
    let extras: Option<Extras> = extras.map(serde_json::from_str).transpose()?;
    let (version, correlation_id, causation_id, headers) = extras.unwrap_or((1, None, None, None));
    let lineage = match headers.as_deref().map(serde_json::from_str).transpose() {
        Ok(headers) => Ok(Lineage {
            correlation_id: correlation_id.filter(|id| !id.is_empty()),
            causation_id,
            headers: headers.unwrap_or_default(),
        }),
        Err(error) => Err(format!("the headers are not a JSON object of strings: {error}")),
    };
    Ok(StoredEvent {
        id,
        event_type,
        version,
        payload,
        ordering_key: None,
        tenant: None,
        created_ms: 0,
        lineage,
    })
}

/// What became of some jobs of one run. It relies on no earlier write, which a failover may undo.
#[derive(Debug, Serialize)]
pub(crate) struct Settlement {
    pub job: i64,
    pub generation: i64,
    pub keyed: bool,
    /// The jobs that leave the run, done or in a part. `None` stands for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaving: Option<Vec<i64>>,
    /// The worker is through with the run. If a job would be left in it, the run goes back whole.
    pub last: bool,
    /// For a keyed run, in the key's order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
}

/// Jobs that go back to the database as a run of their own.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Part {
    pub events: Vec<i64>,
    pub state: PartState,
    pub attempts: i64,
    pub crashes: i64,
    /// `None` keeps the run's place in the queue.
    pub delay_ms: Option<i64>,
    pub error: Option<String>,
    pub needs: Option<String>,
    pub needs_version: Option<i64>,
    /// It spends an attempt on an error that an outage of the database could explain.
    #[serde(skip)]
    pub excusable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum PartState {
    Ready,
    Suspect,
    Parked,
    Dead,
}

/// The jobs that a handler's transaction completes, and the proof that they are this worker's.
#[derive(Debug)]
pub(crate) struct JobFence {
    pub worker: WorkerId,
    pub runs: Vec<RunFence>,
    pub timeout: Duration,
    /// The same slot goes on with another job of the same run.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub continues: bool,
}

#[derive(Debug)]
pub(crate) struct RunFence {
    pub id: i64,
    pub generation: i64,
    pub events: Vec<i64>,
}

pub(crate) fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// A negative time, one that has passed, is zero.
pub(crate) fn duration(millis: i64) -> Duration {
    Duration::from_millis(u64::try_from(millis).unwrap_or(0))
}

pub(super) fn to_usize(count: i64) -> usize {
    usize::try_from(count).unwrap_or(0)
}

pub(super) fn to_i64(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

/// Milliseconds since 1970 by the database's clock. It is shown as RFC 3339.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, PartialOrd)]
pub(crate) struct Moment(pub i64);

impl fmt::Display for Moment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const END_OF_9999: i64 = 253_402_300_799_999;
        humantime::format_rfc3339_millis(UNIX_EPOCH + duration(self.0.min(END_OF_9999)))
            .fmt(formatter)
    }
}

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
