//! What the attribute records for the worker.

use std::any::TypeId;
use std::time::Duration;

use outbox_core::engine_api::{DatabaseKind, EventType, Need};
use outbox_core::{Context, State, on_domain_event};
use sqlx::{Postgres, Transaction};

use crate::support::{OrderPlaced, handler};

const LINE_OF_PLAIN: u32 = line!() + 1;
#[on_domain_event("order.placed")]
async fn plain(_: OrderPlaced) {}

#[test]
fn defaults() {
    let handler = handler("macros.options.plain");
    assert_eq!(handler.event_types, [EventType { name: "order.placed", version: 1 }]);
    assert_eq!((handler.queue, handler.attempts, handler.ordered), ("default", 5, false));
    assert_eq!(handler.backoff, Duration::from_secs(5));
    assert_eq!(handler.timeout, Duration::from_secs(300));
    assert!(handler.aliases.is_empty() && handler.needs.is_empty());
    assert!(handler.concurrency.is_none() && handler.rate.is_none() && handler.batch.is_none());
    assert_eq!(handler.location, format!("{}:{LINE_OF_PLAIN}", file!()));
}

#[on_domain_event(
    "order.placed",
    id = "billing.charge",
    aliases = ["billing.v1", "Old-Name"],
    queue = "payments",
    attempts = 12,
    backoff = "20ms",
    timeout = "1h 30m",
    ordered,
    concurrency = 4,
    rate = "30/10s",
    tenant_concurrency = 2,
    tenant_rate = "10/m",
)]
async fn tuned(_: OrderPlaced, _: State<u8>, _: &mut Transaction<'_, Postgres>, _: Context) {}

#[test]
fn every_option_is_recorded() {
    let handler = handler("billing.charge");
    assert_eq!(handler.aliases, ["billing.v1", "Old-Name"]);
    assert_eq!((handler.queue, handler.attempts, handler.ordered), ("payments", 12, true));
    assert_eq!(handler.backoff, Duration::from_millis(20));
    assert_eq!(handler.timeout, Duration::from_secs(5400));
    assert_eq!(handler.concurrency, Some(4));
    assert_eq!(handler.rate.map(|rate| (rate.count, rate.per.as_secs())), Some((30, 10)));
    assert_eq!(handler.tenant_concurrency, Some(2));
    assert_eq!(handler.tenant_rate.map(|rate| (rate.count, rate.per.as_secs())), Some((10, 60)));
}

#[test]
fn each_argument_records_its_need() {
    assert!(matches!(
        handler("billing.charge").needs,
        [Need::State { type_id, .. }, Need::Transaction(DatabaseKind::Postgres), Need::Nothing]
            if type_id() == TypeId::of::<u8>()
    ));
}

type Orders = Vec<OrderPlaced>;

#[on_domain_event("order.placed")]
async fn batch(_: Orders) {}

#[on_domain_event("order.placed", batch_size = 20, batch_wait = "50ms")]
async fn tuned_batch(_: Orders) {}

#[test]
fn a_vec_makes_a_batch_even_behind_an_alias() {
    let limits = |id| handler(id).batch.map(|batch| (batch.size, batch.wait.as_millis()));
    assert_eq!(limits("macros.options.batch"), Some((1000, 0)));
    assert_eq!(limits("macros.options.tuned_batch"), Some((20, 50)));
}

#[outbox_core::on_schedule("0  3 * * *", tz = "europe/berlin", concurrency = 1)]
async fn nightly(_: outbox_core::Tick) {}

#[outbox_core::on_schedule("@hourly")]
async fn hourly() {}

#[test]
fn a_schedule_is_recorded_in_one_spelling_and_in_utc_by_default() {
    let schedule = |id| handler(id).schedule.map(|schedule| (schedule.cron, schedule.time_zone));
    assert_eq!(schedule("macros.options.nightly"), Some(("0 3 * * *", "Europe/Berlin")));
    assert_eq!(schedule("macros.options.hourly"), Some(("@hourly", "UTC")));
}
