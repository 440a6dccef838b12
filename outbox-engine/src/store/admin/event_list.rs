//! Listing events by what they are and what became of them, newest first.
//!
//! An index of types, tenants or chains would slow every publish. So a search reads the events a window
//! of ids at a time, and can stop and go on. Keys and troubled states have indexes, and pass over the rest.

use std::time::{Duration, Instant};

use serde::Deserialize;

use super::event_states::{summaries, summary};
use super::{AdminStore, EventState, EventSummary};
use crate::convert::{millis, to_i64};
use crate::phrases::unquoted;
use crate::store::Result;
use crate::store::moment::Moment;
use crate::store::sql::{Access, Tx, Value, values};

/// The events that one statement looks at. That takes a few hundredths of a second.
const WINDOW: i64 = 50_000;
/// The most that one statement returns.
const MAX_ROWS: usize = 2000;
/// Ids follow the time of publishing, give or take what long transactions publish meanwhile.
const ID_SLACK: i64 = 10_000;

/// The default admits every event.
#[derive(Clone, Debug, Default)]
pub(crate) struct EventFilter {
    /// A name, or a pattern.
    pub event_type: Option<String>,
    pub tenant: Option<String>,
    pub correlation_id: Option<String>,
    /// An ordering key or a dedupe key.
    pub key: Option<String>,
    pub type_or_correlation_id: Option<String>,
    /// Published at most, and at least, this long ago.
    pub since: Option<Duration>,
    pub until: Option<Duration>,
    pub state: Option<EventState>,
}

/// What a search found, and where it stopped if that was not the end.
pub(crate) struct Searched {
    pub events: Vec<EventSummary>,
    /// Every event from this row on has been looked at.
    pub reached_row: Option<i64>,
    /// When that row was published, if the search ran out of time.
    pub reached_time: Option<Moment>,
}

/// What `$4` to `$13` admit. `$12` is the key, which is named here so that every statement takes it.
macro_rules! filter {
    () => {
        "(CAST($4 AS text) IS NULL OR event_type = $4)
         AND (CAST($5 AS text) IS NULL OR substr(event_type, 1, length($5)) = $5)
         AND (CAST($6 AS text) IS NULL OR tenant = $6)
         AND (CAST($7 AS text) IS NULL OR correlation_id IN ($7, $13) OR id + 0 = $8)
         AND (CAST($9 AS text) IS NULL OR event_type = $9 OR correlation_id = $9)
         AND (CAST($10 AS bigint) IS NULL OR {ms:created_at} >= {now} - $10)
         AND (CAST($11 AS bigint) IS NULL OR {ms:created_at} <= {now} - $11)
         AND (CAST($12 AS text) IS NULL OR TRUE)"
    };
}

/// The newest `$3` events between the rows `$1` and `$2` that meet a condition and the filter. An order
/// of `id + 0` keeps the planner from walking the primary key, where the condition has an index.
macro_rules! newest {
    ($condition:expr, $order:literal) => {
        summary!(
            "FROM outbox_events WHERE id > $1 AND id < $2 AND ",
            $condition,
            " AND ",
            filter!(),
            " ORDER BY ",
            $order,
            " DESC LIMIT $3"
        )
    };
}

/// The events that have a job which meets a condition. Its window ends with the two hundredth such chunk.
macro_rules! with_job {
    ($condition:literal) => {
        Origin {
            floor: Floor::Query(concat!(
                "SELECT CASE WHEN last_event < $1 - 2000 THEN last_event ELSE $1 - 2000 END
                 FROM outbox_jobs WHERE first_event < $1 AND ",
                $condition,
                " ORDER BY last_event DESC LIMIT 1 OFFSET 200"
            )),
            rows: summary!(
                "FROM (SELECT * FROM outbox_events WHERE id IN (
                           SELECT member.value FROM outbox_jobs j CROSS JOIN {each:j.events} AS member
                           WHERE j.last_event > $1 AND j.first_event < $2 AND ",
                $condition,
                ")) AS outbox_events WHERE id > $1 AND id < $2 AND ",
                filter!(),
                " ORDER BY id + 0 DESC LIMIT $3"
            ),
        }
    };
}

/// The pending events that meet a condition. While they are few, their index is quicker than windows. It is
/// in no order of ids.
macro_rules! pending {
    ($condition:literal) => {
        Origin {
            floor: Floor::Query(concat!(
                "SELECT $1 - 50000 FROM outbox_events WHERE status = 'pending' AND ",
                $condition,
                " ORDER BY {due} LIMIT 1 OFFSET 50000"
            )),
            rows: newest!(concat!("status = 'pending' AND ", $condition), "id + 0"),
        }
    };
}

/// Where events that may match are found.
struct Origin {
    floor: Floor,
    rows: &'static str,
}

/// Where the window below a row ends.
enum Floor {
    /// An index leads to them, so there is no window.
    None,
    /// [`WINDOW`] ids lower.
    Fixed,
    /// At what this query gives for that row, if it gives anything.
    Query(&'static str),
}

const ANY: Origin = Origin { floor: Floor::Fixed, rows: newest!("TRUE", "id") };
const ORDERING_KEY: Origin =
    Origin { floor: Floor::None, rows: newest!("ordering_key = $12", "id") };
const DEDUPE_KEY: Origin =
    Origin { floor: Floor::None, rows: newest!("dedupe_key = $12", "id + 0") };
const UNHANDLED: Origin = Origin { floor: Floor::None, rows: newest!("status = 'dead'", "id + 0") };
const DELAYED: Origin = pending!("{is_delayed}");
const DUE: Origin = pending!("{is_due}");
const DISCARDED: Origin = Origin {
    floor: Floor::Query(
        "SELECT event_id FROM outbox_discards WHERE event_id < $1 - 1 ORDER BY event_id DESC LIMIT 1 OFFSET 2000",
    ),
    rows: newest!(
        "id IN (SELECT event_id FROM outbox_discards WHERE event_id > $1 AND event_id < $2)",
        "id + 0"
    ),
};
const SUPERSEDED: Origin =
    Origin { floor: Floor::Fixed, rows: newest!("status = 'superseded'", "id") };
const RELAYED: Origin =
    Origin { floor: Floor::Fixed, rows: newest!("status = 'dispatched'", "id") };
const DEAD_JOB: Origin = with_job!("state IN ('dead', 'missing')");
const FAILED_JOB: Origin = with_job!("attempts > 0 AND state NOT IN ('dead', 'missing')");
const OPEN_JOB: Origin = with_job!("state NOT IN ('dead', 'missing')");

impl EventFilter {
    fn origins(&self) -> &'static [Origin] {
        match self.state {
            _ if self.key.is_some() => &[ORDERING_KEY, DEDUPE_KEY],
            Some(EventState::Dead) => &[UNHANDLED, DEAD_JOB],
            Some(EventState::Retrying) => &[FAILED_JOB],
            Some(EventState::Waiting) => &[DUE, OPEN_JOB],
            Some(EventState::Delayed) => &[DELAYED],
            Some(EventState::Discarded) => &[DISCARDED],
            Some(EventState::Superseded) => &[SUPERSEDED],
            Some(EventState::Done) => &[RELAYED],
            Some(EventState::Pruned | EventState::Unknown) | None => &[ANY],
        }
    }

    /// `$4` to `$13`. The first event of a chain has no correlation id but its own id, so its row is given.
    fn values(&self, first_of_chain: Option<i64>) -> Vec<Value> {
        let name = self.event_type.as_deref();
        let prefix = name.and_then(|name| name.strip_suffix('*'));
        let values = values![
            name.filter(|_| prefix.is_none()),
            prefix,
            self.tenant.as_deref(),
            self.correlation_id.as_deref(),
            first_of_chain,
            self.type_or_correlation_id.as_deref(),
            self.since.map(millis),
            self.until.map(millis),
            self.key.as_deref(),
            self.correlation_id.as_deref().map(unquoted),
        ];
        values.to_vec()
    }
}

impl AdminStore {
    /// Whether an event has this ordering key or dedupe key.
    pub async fn is_key(&self, text: &str) -> Result<bool> {
        let found = "SELECT 1 WHERE EXISTS (SELECT 1 FROM outbox_events WHERE ordering_key = $1)
                                 OR EXISTS (SELECT 1 FROM outbox_events WHERE dedupe_key = $1)";
        Ok(!self.sql.column::<i64>(found, values![text]).await?.is_empty())
    }

    /// The newest `limit` events below the row `before`, or those that it finds within `patience`.
    pub async fn search_events(
        &self,
        filter: &EventFilter,
        before: i64,
        limit: usize,
        patience: Duration,
    ) -> Result<Searched> {
        let began = Instant::now();
        let mut tx = self.sql.begin(Access::Read).await?;
        let first_of_chain = match filter.correlation_id.as_deref().map(|id| unquoted(id).parse()) {
            Some(Ok(id)) => super::events::by_id(&mut tx, id).await?.map(|event| event.row),
            _ => None,
        };
        let values = filter.values(first_of_chain);
        let (lowest, highest) = bounds(&mut tx, filter).await?;
        tx.commit().await?;

        let (mut events, mut before) = (Vec::new(), before.min(highest));
        // One more than asked for tells whether there are more.
        let mut rows = limit.saturating_add(1).min(MAX_ROWS);
        while before > lowest + 1 && events.len() <= limit {
            // A transaction for each window, so that a long search holds no snapshot.
            let mut tx = self.sql.begin(Access::Snapshot).await?;
            let (found, reached) = window(&mut tx, filter, &values, (lowest, before), rows).await?;
            events.extend(
                found
                    .into_iter()
                    .filter(|event| filter.state.is_none_or(|state| event.state == state)),
            );
            (before, rows) = (reached, (rows * 4).min(MAX_ROWS));
            if began.elapsed() >= patience && before > lowest + 1 && events.len() <= limit {
                let time =
                    "SELECT {ms:created_at} FROM outbox_events WHERE id >= $1 ORDER BY id LIMIT 1";
                let reached_time = tx.column(time, values![before]).await?.pop();
                tx.commit().await?;
                return Ok(Searched { events, reached_row: Some(before), reached_time });
            }
            tx.commit().await?;
        }
        let has_more = events.len() > limit;
        events.truncate(limit);
        let reached_row = has_more.then(|| events.last().map_or(highest, |event| event.row));
        Ok(Searched { events, reached_row, reached_time: None })
    }
}

/// The events of the next window between two rows, newest first, and the row from which on none is left out.
async fn window(
    tx: &mut Tx<'_>,
    filter: &EventFilter,
    filter_values: &[Value],
    (lowest, before): (i64, i64),
    rows: usize,
) -> Result<(Vec<EventSummary>, i64)> {
    let mut floor = lowest;
    for origin in filter.origins() {
        floor = floor.max(match origin.floor {
            Floor::None => lowest,
            Floor::Fixed => before - WINDOW,
            Floor::Query(sql) => tx.column(sql, values![before]).await?.pop().unwrap_or(lowest),
        });
    }
    let (mut events, mut reached) = (Vec::new(), floor + 1);
    for origin in filter.origins() {
        let values = [values![floor, before, to_i64(rows)], filter_values].concat();
        let found = summaries(tx, origin.rows, &values).await?;
        if let Some(last) = found.last().filter(|_| found.len() == rows) {
            reached = reached.max(last.row);
        }
        events.extend(found);
    }
    events.retain(|event| event.row >= reached);
    events.sort_by_key(|event| -event.row);
    events.dedup_by_key(|event| event.row);
    Ok((events, reached))
}

/// Two rows between which lie all the events of the filter's time.
async fn bounds(tx: &mut Tx<'_>, filter: &EventFilter) -> Result<(i64, i64)> {
    #[derive(Deserialize)]
    struct Ends {
        lowest: i64,
        highest: i64,
    }
    let ends = "SELECT (SELECT coalesce(min(id), 1) - 1 FROM outbox_events) AS lowest,
                       (SELECT coalesce(max(id), 0) + 1 FROM outbox_events) AS highest";
    let Ends { lowest, highest } = tx.one(ends, &[]).await?;
    let mut bounds = (lowest, highest);
    if let Some(age) = filter.since {
        bounds.0 = lowest.max(bisect(tx, age, (lowest, highest)).await?.0 - ID_SLACK);
    }
    if let Some(age) = filter.until {
        bounds.1 = highest.min(bisect(tx, age, (lowest, highest)).await?.1 + ID_SLACK);
    }
    Ok(bounds)
}

/// Narrows a range of rows down to a window that has those which were published so long ago.
async fn bisect(
    tx: &mut Tx<'_>,
    age: Duration,
    (mut older, mut newer): (i64, i64),
) -> Result<(i64, i64)> {
    let next =
        "SELECT {now} - {ms:created_at} FROM outbox_events WHERE id >= $1 ORDER BY id LIMIT 1";
    while newer - older > WINDOW {
        let middle = older.midpoint(newer);
        match tx.column::<i64>(next, values![middle]).await?.pop() {
            Some(ms) if ms > millis(age) => older = middle,
            _ => newer = middle,
        }
    }
    Ok((older, newer))
}
