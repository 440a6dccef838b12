//! Handlers and middleware that take events as they are stored.

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, UNIX_EPOCH};

use outbox_core::engine_api::{
    BoxedMiddleware, Emissions, EventType, Invocation, Lineage, States, StoredEvent, invoke,
    raw_event,
};
use outbox_core::{HandlerResult, Job, RawEvent, State, on_domain_event, publish_raw};
use sqlx::sqlite::SqlitePoolOptions;

use crate::support::{EVENT_ID, OrderPlaced, call, handler};

type Anything = RawEvent;
type Many = Vec<Anything>;

#[on_domain_event("*", id = "raw.all")]
async fn all(event: Anything, State(sink): State<Sender<String>>) -> HandlerResult {
    Ok(sink.send(event.payload().to_owned())?)
}

#[on_domain_event("order.*", "user.registered", "order", id = "raw.many", batch_size = 7)]
async fn many(events: Many, State(sink): State<Sender<String>>) -> HandlerResult {
    Ok(sink.send(events.iter().map(RawEvent::payload).collect())?)
}

#[on_domain_event("order.placed", id = "raw.named")]
async fn named(_: RawEvent) {}

#[on_domain_event("order.placed", id = "raw.typed")]
async fn typed(_: Vec<OrderPlaced>) {}

#[on_domain_event("*", id = "raw.forward")]
async fn forward(event: RawEvent, State(pool): State<sqlx::SqlitePool>) -> HandlerResult {
    let mut tx = pool.begin().await?;
    assert!(publish_raw(&mut tx, "nul\0", "1").await.is_err());
    publish_raw(&mut tx, "order.copied", event.payload()).await?;
    Ok(tx.commit().await?)
}

fn stored(payload: &str) -> StoredEvent {
    StoredEvent {
        id: EVENT_ID,
        event_type: "order.placed".into(),
        version: 3,
        payload: payload.into(),
        ordering_key: Some("customer 7".into()),
        tenant: Some("acme".into()),
        priority: outbox_core::Priority::Normal,
        created_ms: 1_700_000_000_123,
        origin: None,
        lineage: Ok(Lineage {
            correlation_id: Some("request".into()),
            causation_id: Some("cause".into()),
            headers: [("a".into(), "1".into()), ("b".into(), "2".into())].into(),
            tenant: None,
        }),
    }
}

fn invocation<'a>(events: &'a [Arc<StoredEvent>], states: &'a States) -> Invocation<'a> {
    let (handler_id, job_name) = ("id", "id");
    Invocation {
        events,
        deaths: &[],
        handler_id,
        job_name,
        attempt: 1,
        is_last_attempt: false,
        replay: None,
        states,
        transaction: None,
        step: None,
    }
}

#[test]
fn the_record_has_the_names_and_patterns_as_written() {
    let any_version = |name| EventType { name, version: u32::MAX };
    assert_eq!(handler("raw.all").event_types, ["*"].map(any_version));
    assert_eq!(handler("raw.named").event_types, ["order.placed"].map(any_version));
    let several = ["order.*", "user.registered", "order"];
    assert_eq!(handler("raw.many").event_types, several.map(any_version));

    assert!(handler("raw.all").batch.is_none());
    assert_eq!(handler("raw.many").batch.map(|batch| batch.size), Some(7));
    assert_eq!(handler("raw.all").function, "macros::raw_events::all");
}

#[tokio::test]
async fn payloads_arrive_undecoded() {
    let (sink, received) = channel::<String>();
    let mut states = States::default();
    states.insert(sink);
    call("raw.all", &[" not JSON "], &states, None).await.unwrap();
    call("raw.many", &["1e999", " {} "], &states, None).await.unwrap();
    assert_eq!(received.try_iter().collect::<Vec<_>>(), [" not JSON ", "1e999 {} "]);
}

#[test]
fn a_raw_event_gives_what_was_stored() {
    let event = raw_event(Arc::new(stored(r#""secret""#)));
    assert_eq!(event.id(), EVENT_ID.to_string());
    assert_eq!((event.event_type(), event.version()), ("order.placed", 3));
    assert_eq!((event.key(), event.tenant()), (Some("customer 7"), Some("acme")));
    assert_eq!((event.correlation_id(), event.causation_id()), ("request", Some("cause")));
    assert_eq!((event.header("b"), event.header("B")), (Some("2"), None));
    assert_eq!(event.headers().collect::<Vec<_>>(), [("a", "1"), ("b", "2")]);
    assert_eq!(event.time(), UNIX_EPOCH + Duration::from_millis(1_700_000_000_123));

    let debug = format!("{event:?}");
    assert!(debug.contains("order.placed") && !debug.contains("secret"), "{debug}");
}

#[test]
fn what_plain_sql_can_store_is_read_without_a_panic() {
    let odd = |version, created_ms| {
        let lineage = Err("unreadable".into());
        raw_event(Arc::new(StoredEvent { version, created_ms, lineage, ..stored("") }))
    };
    let event = odd(-1, -1500);
    assert_eq!((event.version(), event.time()), (0, UNIX_EPOCH - Duration::from_millis(1500)));
    assert_eq!((event.correlation_id(), event.causation_id()), (event.id(), None));
    assert_eq!((event.headers().count(), event.header("a")), (0, None));
    assert_eq!(odd(i64::MAX, 0).version(), u32::MAX);
    assert!(odd(1, i64::MIN).time() <= odd(1, i64::MAX).time());
}

#[tokio::test]
async fn middleware_sees_the_events_of_a_typed_handler() {
    async fn report(mut job: Job<'_>) -> HandlerResult {
        let events = job.events();
        job.run().await?;
        Err(events.map(|event| event.payload().to_owned()).collect::<String>().into())
    }
    let events = [r#"{"cents":1}"#, r#"{"cents":2}"#].map(stored).map(Arc::new);
    let (middleware, states) = ([BoxedMiddleware::new(report)], States::default());
    let (emissions, invocation) = (Emissions::default(), invocation(&events, &states));
    let error = invoke(handler("raw.typed"), &middleware, &emissions, invocation).await;
    assert_eq!(error.unwrap_err().to_string(), r#"{"cents":1}{"cents":2}"#);
}

#[tokio::test]
async fn a_raw_publish_inherits_the_lineage_and_a_refused_type_is_not_recorded() {
    let pool = SqlitePoolOptions::new().max_connections(1).connect(":memory:").await.unwrap();
    outbox_core::migrate(&pool).await.unwrap();
    let (mut states, emissions) = (States::default(), Emissions::default());
    states.insert(pool.clone());
    let events = [Arc::new(stored("{}"))];
    invoke(handler("raw.forward"), &[], &emissions, invocation(&events, &states)).await.unwrap();

    assert_eq!(Vec::from_iter(emissions.take()), ["order.copied"]);
    let lineage = sqlx::query_as("SELECT correlation_id, causation_id FROM outbox_events");
    let lineage: Vec<(String, String)> = lineage.fetch_all(&pool).await.unwrap();
    assert_eq!(lineage, [("request".into(), EVENT_ID.to_string())]);
}
