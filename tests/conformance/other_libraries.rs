//! The recipes for publishing through other database libraries.

use std::time::SystemTime;

use other_libraries::{with_diesel, with_sea_orm, with_tokio_postgres};
use outbox_core::{StatementBuilder, statement};

use crate::support::*;

cases![
    sea_orm: slow,
    diesel_async: postgres_alone slow,
    tokio_postgres: postgres_alone slow,
];

async fn sea_orm(outbox: &Outbox) -> Result<()> {
    publishes_as_sqlx_does(outbox, with_sea_orm::save).await
}

async fn diesel_async(outbox: &Outbox) -> Result<()> {
    publishes_as_sqlx_does(outbox, with_diesel::save).await
}

async fn tokio_postgres(outbox: &Outbox) -> Result<()> {
    publishes_as_sqlx_does(outbox, with_tokio_postgres::save).await
}

async fn publishes_as_sqlx_does(
    outbox: &Outbox,
    save: impl AsyncFn(&str, StatementBuilder, &str) -> Result<bool>,
) -> Result<()> {
    let (database, hour) = (outbox.database(), Duration::from_secs(3600));
    database.execute("CREATE TABLE ledger (entry text NOT NULL)").await?;
    let (url, fails) = (database.url(), "INSERT INTO ledger VALUES (NULL)");
    assert!(save(url, statement(&basic("rolled back")), fails).await.is_err());
    let publish = async |event| save(url, event, "INSERT INTO ledger VALUES ('saved')").await;

    let lineage = statement(&basic("first")).header("tenant", "é").correlation_id("request");
    assert!(publish(lineage.dedupe_key("key")).await?);
    assert!(!publish(statement(&basic("again")).dedupe_key("key")).await?);
    let values = Values { text: "\0'".into(), unsigned: (1, u128::MAX), ..Values::default() };
    for event in [
        statement(&values),
        statement(&basic("past")).at(SystemTime::now() - hour),
        statement(&basic("future")).at(SystemTime::now() + hour),
        statement(&basic("delayed")).delay(hour),
        statement(&keyed("account", Script::new("keyed"))),
        statement(&Optional(Script::new("unhandled"))),
        statement(&PricedV2(1)),
    ] {
        assert!(publish(event).await?);
    }
    let refused = publish(statement(&Values { optional: Some(f64::NAN), ..Values::default() }));
    assert_mentions(&refused.await.err().context("NaN was published")?.to_string(), &["NaN"]);

    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, ["first", "past"]);
    assert_eq!(outbox.journal().successes("values")?, [values.fingerprint()]);
    let runs = outbox.journal().runs("basic")?;
    let first = runs.iter().find(|run| run.label == "first").context("no run")?;
    assert_eq!((&*first.correlation_id, &*first.headers["tenant"]), ("request", "é"));
    assert_eq!(outbox.status().await?.events, EventCounts { pending: 2, dispatched: 6, dead: 0 });
    assert_eq!(
        database.count("outbox_events WHERE ordering_key = 'account' OR version = 2").await?,
        2
    );
    assert_eq!(database.count("ledger").await?, 9);
    Ok(())
}
