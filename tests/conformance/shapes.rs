//! What serde makes of a payload's bytes, which arrive as they left.

use std::collections::BTreeMap;

use outbox_core::{DomainEvent, State, on_domain_event};
use outbox_worker::testing::{RawEventBuilder, TestOutbox};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::in_process::{Shared, builder};
use crate::support::*;

cases![
    an_empty_object_runs_as_a_unit_struct,
    an_empty_object_is_nothing_else_that_it_was_not: sqlite_only unmigrated,
    the_shapes_that_the_manual_names_do_not_read_back: sqlite_only unmigrated,
];

#[derive(Deserialize, DomainEvent)]
#[domain_event("shapes.pinged")]
struct Pinged;

#[on_domain_event("shapes.pinged", id = "shapes.ping", queue = "shapes")]
async fn ping(_: Pinged, State(runs): State<Shared<usize>>) {
    *runs.lock() += 1;
}

async fn an_empty_object_runs_as_a_unit_struct(outbox: &Outbox) -> Result<()> {
    for payload in ["{}", " {\n} ", "null", "{} {}"] {
        let sql = format!(
            "INSERT INTO outbox_events (event_type, payload) VALUES ('shapes.pinged', '{payload}')"
        );
        outbox.database().execute(&sql).await?;
    }
    let runs = Shared::<usize>::default();
    builder(outbox, &["shapes.ping"]).state(runs.clone()).build().await?.run_until_idle().await?;
    assert_eq!(*runs.lock(), 3);
    assert_mentions(&outbox.only_dead_job().await?.error, &["does not decode"]);
    Ok(())
}

async fn an_empty_object_is_nothing_else_that_it_was_not(_: &Outbox) -> Result<()> {
    let empty = RawEventBuilder::new("shapes.empty", "{}").build();
    assert!(empty.decode::<Pinged>().is_ok());
    assert!(empty.decode::<Option<u32>>().is_err());
    let error = empty.decode::<Keyed>().err().context("it has no fields")?;
    assert_mentions(&error.to_string(), &["missing field"]);
    Ok(())
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Tagged<T> {
    Only { value: T },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged<T> {
    First { value: T },
    Second { value: T },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Plain<T> {
    value: T,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Flattened<T> {
    #[serde(flatten)]
    inner: Plain<T>,
}

#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("shapes.held")]
struct Held<T>(T);

/// Whether it reads back as it was. Its bytes always do.
async fn survives<T: Serialize + DeserializeOwned + PartialEq + Sync>(value: T) -> Result<bool> {
    let (kit, event) = (TestOutbox::in_memory().handlers([""; 0]).build().await?, Held(value));
    kit.publish(&event).await?;
    assert_eq!(
        kit.published_raw("shapes.held").await?[0].payload(),
        serde_json::to_string(&event)?
    );
    Ok(kit.published::<Held<T>>().await.is_ok_and(|read| read[0].0 == event.0))
}

async fn the_shapes_that_the_manual_names_do_not_read_back(_: &Outbox) -> Result<()> {
    let map = || BTreeMap::from([(1, 2)]);
    assert!(survives(Plain { value: (map(), u128::MAX, Some(Some(1))) }).await?);
    assert!(survives(Tagged::Only { value: BTreeMap::from([("1".to_owned(), 2)]) }).await?);

    assert!(!survives(Tagged::Only { value: map() }).await?);
    assert!(!survives(Untagged::First { value: map() }).await?);
    assert!(!survives(Flattened { inner: Plain { value: map() } }).await?);
    assert!(!survives(Tagged::Only { value: u128::MAX }).await?);
    assert!(!survives(Untagged::Second { value: 1 }).await?);
    assert!(!survives(Some(None::<u32>)).await?);
    assert!(!survives(Some(())).await?);
    Ok(())
}
