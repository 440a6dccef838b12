//! What reaches a handler that is called through its record, and what comes back.

use std::sync::mpsc::{Sender, channel};

use anyhow::Context as _;
use outbox_core::engine_api::States;
use outbox_core::{Context, HandlerError, HandlerResult, State, on_domain_event, publish};
use sqlx::sqlite::SqlitePoolOptions;
use sqlx::{Sqlite, Transaction};

use crate::support::{EVENT_ID, OrderPlaced, call};

const NINE: &str = r#"{"cents": 9}"#;

#[on_domain_event("order.placed", id = "report")]
async fn report(
    orders: Vec<OrderPlaced>,
    State(sink): State<Sender<String>>,
    context: Context,
) -> HandlerResult {
    let cents: Vec<_> = orders.iter().map(|order| order.cents).collect();
    Ok(sink.send(format!("{cents:?} {} {}", context.attempt(), context.job_id()))?)
}

#[tokio::test]
async fn events_state_and_context_arrive() {
    let (sink, received) = channel::<String>();
    let mut states = States::default();
    states.insert(sink);
    call("report", &[NINE, r#"{"cents": 1}"#], &states, None).await.unwrap();
    assert_eq!(received.try_recv().unwrap(), format!("[9, 1] 3 evt:{EVENT_ID}:report"));
}

#[on_domain_event("order.placed", id = "echo")]
async fn echo(order: OrderPlaced, tx: &mut Transaction<'_, Sqlite>) -> HandlerResult {
    publish(tx, &order).await?;
    tokio::task::yield_now().await;
    publish(tx, &order).await?;
    Ok(())
}

#[tokio::test]
async fn a_handler_writes_through_its_transaction_however_it_is_called() {
    let pool = SqlitePoolOptions::new().max_connections(1).connect(":memory:").await.unwrap();
    outbox_core::migrate(&pool).await.unwrap();
    let mut tx = pool.begin().await.unwrap();

    call("echo", &[NINE], &States::default(), Some(&mut tx)).await.unwrap();
    echo(OrderPlaced { cents: 1 }, &mut tx).await.unwrap();

    let cents = sqlx::query_scalar("SELECT payload ->> 'cents' FROM outbox_events ORDER BY 1");
    let cents: Vec<i64> = cents.fetch_all(&mut *tx).await.unwrap();
    assert_eq!(cents, [1, 1, 9, 9]);
}

#[on_domain_event("order.placed", id = "anyhow")]
async fn with_anyhow(_: OrderPlaced) -> anyhow::Result<()> {
    Err(anyhow::Error::from(HandlerError::unrecoverable("closed"))).context("paying")
}

#[on_domain_event("order.placed", id = "sqlx")]
async fn with_sqlx(_: OrderPlaced) -> sqlx::Result<()> {
    Err(sqlx::Error::PoolClosed)
}

#[on_domain_event("order.placed", id = "opaque")]
async fn with_opaque_error(_: OrderPlaced) -> Result<(), impl std::error::Error> {
    Err(std::io::Error::other("reset"))
}

#[tokio::test]
async fn each_kind_of_error_comes_back() {
    for (id, text, is_unrecoverable) in [
        ("anyhow", "paying: closed", true),
        ("sqlx", &sqlx::Error::PoolClosed.to_string(), false),
        ("opaque", "reset", false),
    ] {
        let error = call(id, &[NINE], &States::default(), None).await.unwrap_err();
        assert_eq!((&*error.to_string(), error.is_unrecoverable()), (text, is_unrecoverable));
    }
}

#[tokio::test]
async fn a_payload_that_does_not_decode_names_the_field() {
    let error = call("sqlx", &[r#"{"cents": "9"}"#], &States::default(), None).await.unwrap_err();
    assert!(error.is_unrecoverable() && error.to_string().contains("cents: "), "{error}");
}
