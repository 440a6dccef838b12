//! Giving an event a tenant and a priority, and how the tenant passes on.

use outbox_core::{
    Context, DomainEvent, HandlerResult, Priority, State, enqueue, migrations, on_domain_event,
    publish, publish_all, publish_raw, statement,
};
use outbox_worker::testing::{ContextBuilder, TestOutbox};
use serde::{Deserialize, Serialize};

use crate::in_process::{Shared, builder};
use crate::support::*;

cases![
    every_way_of_publishing_stores_both,
    a_bad_tenant_is_refused_and_the_transaction_goes_on,
    the_tenant_passes_on_and_the_priority_does_not,
    an_event_with_neither_is_published_before_the_migration: unmigrated,
];

#[derive(Debug, PartialEq, Serialize, Deserialize, DomainEvent)]
#[domain_event("tenancy.owned", allow_unhandled)]
struct Owned(String, #[domain_event(tenant)] Option<String>);

fn owned(label: &str, tenant: Option<&str>) -> Owned {
    Owned(label.into(), tenant.map(Into::into))
}

/// Each event's tenant and priority, oldest first.
async fn stored(outbox: &Outbox) -> Result<Vec<String>> {
    let sql = "SELECT coalesce(tenant, 'none') || ' ' || priority FROM outbox_events ORDER BY id";
    outbox.database().texts(sql).await
}

async fn every_way_of_publishing_stores_both(outbox: &Outbox) -> Result<()> {
    let (mut tx, event) = (outbox.database().begin().await?, basic("a"));
    publish(tx.open(), &event).tenant("one").priority(Priority::High).await?;
    publish(tx.open(), &event).priority(Priority::Low).await?;
    publish(tx.open(), &owned("", Some("field"))).await?;
    for is_duplicate in [false, true] {
        let keyed = publish(tx.open(), &event).tenant("é'").dedupe_key("key").returning_id();
        assert_eq!(keyed.await?.is_duplicate(), is_duplicate);
    }
    let mixed = [owned("1", Some("own")), owned("2", None), owned("3", Some(""))];
    publish_all(tx.open(), &mixed).priority(Priority::Low).await?;
    let many = publish_all(tx.open(), &mixed[1..]).tenant("many").dedupe_key(|_| "key");
    assert_eq!(many.await?.written(), 1);
    publish_raw(tx.open(), "raw", "0").tenant("raw").priority(Priority::High).await?;
    enqueue(tx.open(), "emails", "welcome", &0).tenant("bull").priority(9).await?;
    tx.commit().await?;
    assert!(run_statement(outbox, statement(&event).tenant("sql").priority(Priority::Low)).await?);
    assert!(!run_statement(outbox, statement(&event).tenant("sql").dedupe_key("key")).await?);

    let expected =
        "one 1, none -1, field 0, é' 0, own -1, none -1, none -1, many 0, raw 1, bull 0, sql -1";
    assert_eq!(stored(outbox).await?.join(", "), expected);
    Ok(())
}

async fn a_bad_tenant_is_refused_and_the_transaction_goes_on(outbox: &Outbox) -> Result<()> {
    let (mut tx, long) = (outbox.database().begin().await?, "x".repeat(513));
    let (plain, of_acme) = (owned("", None), owned("", Some("acme")));
    assert_refused(publish(tx.open(), &plain).tenant(&long).await, "tenant has 513 bytes");
    assert_refused(publish(tx.open(), &owned("", Some("\0"))).await, "NUL");
    assert_refused(statement(&owned("", Some(&long))).sqlite(), "tenant has 513 bytes");
    for other in ["other", ""] {
        assert_refused(publish(tx.open(), &of_acme).tenant(other).await, "leave out `.tenant()`");
    }
    assert_refused(publish_all(tx.open(), [&plain, &of_acme]).tenant("other").await, "at index 1");

    publish(tx.open(), &plain).tenant(&long[1..]).await?;
    publish(tx.open(), &of_acme).tenant("acme").await?;
    tx.commit().await?;
    assert_eq!(stored(outbox).await?, [format!("{} 0", &long[1..]), "acme 0".into()]);
    Ok(())
}

#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("tenancy.started")]
struct Started;

type Pool = outbox_tests::Pool;
type Seen = Shared<Vec<Option<String>>>;

#[on_domain_event("tenancy.started", id = "tenancy.single", queue = "tenancy")]
async fn single(_: Started, job: Context, pool: State<Pool>, seen: State<Seen>) -> HandlerResult {
    seen.lock().push(job.tenant().map(Into::into));
    let mut tx = begin(&pool).await?;
    publish(tx.open(), &owned("inherited", None)).await?;
    publish(tx.open(), &owned("field", Some("other"))).await?;
    publish(tx.open(), &owned("replaced", None)).tenant("other").await?;
    publish(tx.open(), &owned("cleared", None)).tenant("").await?;
    let spawned = tokio::spawn(async move {
        publish(tx.open(), &owned("spawned", None)).await?;
        publish(tx.open(), &owned("adopted", None)).caused_by(&job).await?;
        publish(tx.open(), &owned("kept", None)).tenant("other").caused_by(&job).await?;
        anyhow::Ok(tx.commit().await?)
    });
    Ok(spawned.await??)
}

#[on_domain_event("tenancy.started", id = "tenancy.batch", queue = "tenancy")]
async fn batch(_: Vec<Started>, job: Context, pool: State<Pool>) -> HandlerResult {
    let mut tx = begin(&pool).await?;
    publish(tx.open(), &owned(&format!("batch of {:?}", job.tenant()), None)).await?;
    Ok(tx.commit().await?)
}

async fn begin(pool: &Pool) -> sqlx::Result<outbox_tests::Tx> {
    Ok(match pool {
        Pool::Postgres(pool) => outbox_tests::Tx::Postgres(pool.begin().await?),
        Pool::Sqlite(pool) => outbox_tests::Tx::Sqlite(pool.begin_with("BEGIN IMMEDIATE").await?),
    })
}

async fn the_tenant_passes_on_and_the_priority_does_not(outbox: &Outbox) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &Started).tenant("acme").priority(Priority::High).await?;
    tx.commit().await?;
    let empty = "INSERT INTO outbox_events (event_type, payload, tenant) VALUES ('tenancy.started', 'null', '')";
    outbox.database().execute(empty).await?;
    let seen = Seen::default();
    let worker = builder(outbox, &["tenancy.single", "tenancy.batch"]);
    let worker = worker.state(outbox.database().pool().clone()).state(seen.clone());
    worker.build().await?.run_until_idle().await?;
    seen.lock().sort();
    assert_eq!(*seen.lock(), [None, Some("acme".into())]);

    on_pool!(outbox.database(), pool => {
        let kit = TestOutbox::on(pool.clone()).handlers([""; 0]).build().await?;
        let labels_of = async |tenant| {
            let events = kit.published_for::<Owned>(tenant).await?;
            let mut labels: Vec<_> = events.into_iter().map(|event| event.0).collect();
            labels.sort();
            anyhow::Ok(labels.join(", "))
        };
        assert_eq!(labels_of("acme").await?, r#"adopted, batch of Some("acme"), inherited"#);
        assert_eq!(labels_of("other").await?, "field, field, kept, kept, replaced, replaced");
        let of_none = "adopted, batch of None, cleared, cleared, inherited, spawned, spawned";
        assert_eq!(labels_of("").await?, of_none);
        assert_eq!(kit.published_raw(Started::NAME).await?[0].priority(), Priority::High);
        let caused = kit.published_raw(Owned::NAME).await?;
        assert!(caused.iter().all(|event| event.priority() == Priority::Normal));
    });
    let tenant_of = |name| ContextBuilder::new().tenant(name).build().tenant().map(String::from);
    assert_eq!([tenant_of("acme"), tenant_of("")], [Some("acme".into()), None]);
    Ok(())
}

async fn an_event_with_neither_is_published_before_the_migration(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    let first = database.pick(migrations::<sqlx::Postgres>(), migrations::<sqlx::Sqlite>())[0];
    database.execute(first.sql()).await?;

    let (mut tx, events) = (database.begin().await?, [owned("a", None), owned("b", Some(""))]);
    publish(tx.open(), &events[0]).tenant("").priority(Priority::Normal).await?;
    publish(tx.open(), &events[1]).dedupe_key("key").await?;
    publish_all(tx.open(), &events).await?;
    tx.commit().await?;
    assert!(run_statement(outbox, statement(&events[1]).priority(Priority::Normal)).await?);
    assert_eq!(database.count("outbox_events").await?, 5);
    Ok(())
}
