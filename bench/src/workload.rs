//! The events, and handlers that count their calls.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use outbox_core::{
    Database, DomainEvent, HandlerResult, OpenTransaction, State, on_domain_event, publish_all,
};
use serde::{Deserialize, Serialize};
use sqlx::{Executor, PgConnection, Pool, Postgres, Transaction};

pub const HANDLERS: usize = 3;
/// How many handlers `wide-worker` has for `Announced`.
pub const WIDE_HANDLERS: usize = 200;
pub const SLOW: Duration = Duration::from_millis(100);
const SEED_BATCH: usize = 1000;

pub trait Numbered: DomainEvent + Serialize + Sync {
    fn numbered(n: usize) -> Self;
}

macro_rules! events {
    ($($event:ident $name:literal,)+) => {$(
        #[derive(Serialize, Deserialize, DomainEvent)]
        #[domain_event($name)]
        pub struct $event {
            pub n: usize,
            pub note: String,
        }

        impl Numbered for $event {
            fn numbered(n: usize) -> Self {
                Self { n, note: "Card payment settled; receipt to follow. ".repeat(5)[..180].to_owned() }
            }
        }
    )+};
}

events! {
    Created "transaction.created",
    Posted "transaction.posted",
    Exported "transaction.exported",
    Mailed "transaction.mailed",
    Booked "transaction.booked",
    Paced "transaction.paced",
    Throttled "transaction.throttled",
    Announced "transaction.announced",
}

#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("transaction.queued")]
pub struct Queued {
    #[domain_event(key)]
    pub key: usize,
    pub n: usize,
    pub note: String,
}

pub async fn seed<E: Numbered, DB: Database>(pool: &Pool<DB>, events: usize) -> Result<()>
where
    for<'t> Transaction<'t, DB>: OpenTransaction,
{
    for first in (0..events).step_by(SEED_BATCH) {
        let batch: Vec<E> = (first..events.min(first + SEED_BATCH)).map(E::numbered).collect();
        let mut tx = pool.begin().await?;
        publish_all(&mut tx, &batch).await?;
        tx.commit().await?;
    }
    Ok(())
}

pub async fn insert_business_row(connection: &mut PgConnection, n: usize) -> Result<()> {
    let insert =
        sqlx::query("INSERT INTO transactions (amount) VALUES ($1)").bind(i64::try_from(n)?);
    connection.execute(insert).await?;
    Ok(())
}

/// Which handler has run for which event, and if asked for, when each event's first one started.
#[derive(Clone)]
pub struct Tally(Arc<Counts>);

struct Counts {
    /// Two bits for each handler: it ran, and it ran again.
    marks: Vec<AtomicU8>,
    starts: Option<Mutex<Vec<(usize, Instant)>>>,
}

impl Tally {
    pub fn new(events: usize, timed: bool) -> Self {
        let marks = (0..events).map(|_| AtomicU8::new(0)).collect();
        Self(Arc::new(Counts { marks, starts: timed.then(Mutex::default) }))
    }

    pub fn count(&self, handler: usize, n: usize) {
        let ran = 1 << (2 * handler);
        let before = self.0.marks[n].fetch_or(ran, Relaxed);
        if before & ran != 0 {
            self.0.marks[n].fetch_or(ran << 1, Relaxed);
        }
        if let Some(starts) = self.0.starts.as_ref().filter(|_| before == 0) {
            let now = Instant::now();
            starts.lock().unwrap_or_else(PoisonError::into_inner).push((n, now));
        }
    }

    /// How many (event, handler) pairs ran. An error if one ran twice.
    pub fn runs(&self) -> Result<usize> {
        let mut runs = 0;
        for (n, mark) in self.0.marks.iter().map(|mark| mark.load(Relaxed)).enumerate() {
            anyhow::ensure!(mark & 0b1010_1010 == 0, "a handler ran twice for event {n}");
            runs += mark.count_ones() as usize;
        }
        Ok(runs)
    }

    pub fn take_starts(&self) -> Vec<(usize, Instant)> {
        let take = |starts: &Mutex<_>| {
            std::mem::take(&mut *starts.lock().unwrap_or_else(PoisonError::into_inner))
        };
        self.0.starts.as_ref().map(take).unwrap_or_default()
    }
}

#[on_domain_event("transaction.created")]
async fn ledger(event: Created, tally: State<Tally>) {
    tally.count(0, event.n);
}

#[on_domain_event("transaction.created")]
async fn email(event: Created, tally: State<Tally>) {
    tally.count(1, event.n);
}

#[on_domain_event("transaction.created")]
async fn analytics(event: Created, tally: State<Tally>) {
    tally.count(2, event.n);
}

#[on_domain_event("transaction.posted", queue = "postgres")]
async fn post(
    event: Posted,
    tally: State<Tally>,
    tx: &mut Transaction<'_, Postgres>,
) -> HandlerResult {
    tally.count(0, event.n);
    Ok(insert_business_row(tx, event.n).await?)
}

#[on_domain_event("transaction.exported", queue = "postgres")]
async fn export(
    events: Vec<Exported>,
    tally: State<Tally>,
    tx: &mut Transaction<'_, Postgres>,
) -> HandlerResult {
    events.iter().for_each(|event| tally.count(0, event.n));
    let amounts =
        events.iter().map(|event| i64::try_from(event.n)).collect::<Result<Vec<_>, _>>()?;
    tx.execute(sqlx::query("INSERT INTO transactions (amount) SELECT unnest($1)").bind(amounts))
        .await?;
    Ok(())
}

#[on_domain_event("transaction.mailed")]
async fn mail(event: Mailed, tally: State<Tally>) {
    tokio::time::sleep(SLOW).await;
    tally.count(0, event.n);
}

#[on_domain_event("transaction.booked")]
async fn book(event: Booked, tally: State<Tally>) {
    tally.count(0, event.n);
}

#[on_domain_event("transaction.paced", rate = "2000/s")]
async fn pace(event: Paced, tally: State<Tally>) {
    tally.count(0, event.n);
}

#[on_domain_event("transaction.throttled", concurrency = 16)]
async fn throttle(event: Throttled, tally: State<Tally>) {
    tally.count(0, event.n);
}
