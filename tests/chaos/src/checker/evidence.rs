use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};

use super::orders::Orders;
use super::progress::Timeline;
use super::windows::Windows;
use crate::database::Connection;
use crate::journal::{Entry, Handler, Journal};
use crate::start_times;

/// The type of a published event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `chaos.noted`
    Noted,
    /// `chaos.moved`
    Moved,
    /// `chaos.paid`
    Paid,
    /// `chaos.metered`
    Metered,
    /// `chaos.shared`
    Shared,
    /// `chaos.padded`
    Padded,
    /// `chaos.hung`
    Hung,
    /// `chaos.doomed`
    Doomed,
    /// `chaos.gated`
    Gated,
    /// `chaos.gathered`
    Gathered,
}

impl Kind {
    /// Those that the last release's programs know.
    pub const RELEASED: [Self; 3] = [Self::Noted, Self::Moved, Self::Paid];
    /// The others, which an upgrade run leaves out.
    pub const MIXED: [Self; 7] = [
        Self::Metered,
        Self::Shared,
        Self::Padded,
        Self::Hung,
        Self::Doomed,
        Self::Gated,
        Self::Gathered,
    ];

    /// Its name in `facts`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Noted => "noted",
            Self::Moved => "moved",
            Self::Paid => "paid",
            Self::Metered => "metered",
            Self::Shared => "shared",
            Self::Padded => "padded",
            Self::Hung => "hung",
            Self::Doomed => "doomed",
            Self::Gated => "gated",
            Self::Gathered => "gathered",
        }
    }

    /// Who takes it, or its follow-up.
    pub fn handlers(self) -> &'static [Handler] {
        match self {
            Self::Noted => &[Handler::Plain, Handler::Flaky, Handler::Batch],
            Self::Moved => &[Handler::Ordered],
            Self::Paid => &[Handler::Book, Handler::Receipt],
            Self::Metered => &[Handler::Limited, Handler::Grouped],
            Self::Shared => &[Handler::Capped, Handler::Crowded],
            Self::Padded => &[Handler::Large],
            Self::Hung => &[Handler::Hanging],
            Self::Doomed => &[Handler::Failing],
            Self::Gated => &[Handler::Gated],
            Self::Gathered => &[Handler::Parallel],
        }
    }

    pub(super) fn audits(self) -> &'static [Handler] {
        match self {
            Self::Paid => &[Handler::Audit, Handler::AuditFollowUp],
            _ => &[Handler::Audit],
        }
    }
}

/// A row written in the same transaction as its event. It exists if and only if that committed,
/// whatever the publisher was told.
#[derive(Clone, Copy, Debug)]
pub struct Fact {
    /// Rises within a transaction.
    pub id: i64,
    /// The event's type.
    pub kind: Kind,
    /// The account that the transaction locked before it published.
    pub account: i64,
    /// How many transactions on that account had committed by then, which gives their order.
    pub version: i64,
}

/// All that the checker looks at.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// What committed.
    pub facts: Vec<Fact>,
    /// What ran.
    pub journal: Vec<Entry>,
    /// When each call of the handler with a `tenant_rate` started, with its event's id.
    pub start_times: Vec<(i64, Duration)>,
    /// The rows that the first `tx` handler wrote.
    pub bookings: Vec<i64>,
    /// The rows that the follow-up's `tx` handler wrote.
    pub receipts: Vec<i64>,
    /// The rows that the handlers of `on_dead` wrote: which one, and for which event.
    pub reactions: Vec<(String, i64)>,
    /// How many events the outbox holds, follow-ups included.
    pub stored_events: usize,
    /// The error of each dead event and job.
    pub dead: Vec<String>,
    /// Events still pending and jobs still open, by state.
    pub backlog: Vec<(String, i64)>,
    /// In a run with the pattern handler, the facts that may have committed before it was recorded.
    pub before_audit: Option<HashSet<i64>>,
    /// The facts whose events were erased before all of their jobs were done.
    pub withdrawn: HashSet<i64>,
    /// What the driver saw as time passed.
    pub timeline: Timeline,
    /// The side load of debounces and dedupe keys, which the other fields leave out.
    pub windows: Windows,
    /// The side load of a process, likewise.
    pub orders: Orders,
}

impl Evidence {
    /// Whether the pattern handler was recorded before this fact committed.
    pub fn must_audit(&self, fact: &Fact) -> bool {
        self.before_audit.as_ref().is_some_and(|earlier| !earlier.contains(&fact.id))
    }

    /// Reads the tables and the journal, once nothing writes to them any more.
    pub async fn gather(database: &mut Connection, journal: &Path) -> Result<Self> {
        let mut facts = Vec::new();
        let all_facts = "SELECT id, kind, account, version FROM facts";
        for (id, name, account, version) in database.rows::<(_, String, _, _)>(all_facts).await? {
            let mut kinds = Kind::RELEASED.into_iter().chain(Kind::MIXED);
            let Some(kind) = kinds.find(|kind| kind.name() == name) else {
                bail!("fact {id} has the unknown kind {name:?}");
            };
            facts.push(Fact { id, kind, account, version });
        }
        let dead = "
            SELECT coalesce(last_error, '') FROM outbox_events WHERE status = 'dead'
            UNION ALL SELECT coalesce(error, '') FROM outbox_jobs WHERE state IN ('dead', 'missing')";
        let stored_events = database
            .number("SELECT count(*) FROM outbox_events WHERE event_type LIKE 'chaos.%'")
            .await?;
        Ok(Self {
            facts,
            journal: Journal::read(journal)?,
            start_times: start_times::read(journal)?,
            bookings: column(database.rows("SELECT id FROM bookings").await?),
            receipts: column(database.rows("SELECT id FROM receipts").await?),
            reactions: database.rows("SELECT reaction, id FROM reactions").await?,
            stored_events: stored_events.try_into()?,
            dead: column(database.rows(dead).await?),
            backlog: backlog(database).await?,
            before_audit: None,
            withdrawn: HashSet::new(),
            timeline: Timeline::default(),
            windows: Windows::gather(database, journal).await?,
            orders: Orders::gather(database).await?,
        })
    }
}

/// Events still pending and jobs still open, by state, in one snapshot.
pub async fn backlog(database: &mut Connection) -> Result<Vec<(String, i64)>> {
    let open = "
        SELECT status, count(*) FROM outbox_events WHERE status = 'pending' GROUP BY status
        UNION ALL SELECT state, CAST(sum(size) AS bigint) FROM outbox_jobs
                  WHERE state NOT IN ('dead', 'missing') GROUP BY state";
    database.rows(open).await
}

fn column<T>(rows: Vec<(T,)>) -> Vec<T> {
    rows.into_iter().map(|(value,)| value).collect()
}
