//! Debounced events, and dedupe keys with a life of their own, beside the last release's relay.

use std::time::Duration;

use outbox_core::publish;

use crate::support::*;

cases![an_old_relay_loses_no_debounced_event: unmigrated];

const HOUR: Duration = Duration::from_secs(3600);
const BRIEF: Duration = Duration::from_millis(1);

async fn debounce(outbox: &Outbox, label: &str, quiet: Duration) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &basic(label)).debounce("key", quiet).await?;
    Ok(tx.commit().await?)
}

async fn an_old_relay_loses_no_debounced_event(outbox: &Outbox) -> Result<()> {
    install_and_migrate(outbox).await?;
    debounce(outbox, "1 put off by a new relay", HOUR).await?;
    outbox.worker(NEW_WORKER).drain().await?;
    debounce(outbox, "2 met by an old relay", HOUR).await?;
    debounce(outbox, "3 last", BRIEF).await?;
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &Once(Script::new("once"))).dedupe_key("key").dedupe_for(HOUR).await?;
    tx.commit().await?;
    old_worker(outbox).drain().await?;
    let mut ran = outbox.database().pick(vec!["2 met by an old relay", "3 last"], vec!["3 last"]);
    assert_eq!(outbox.journal().successes("basic")?, ran);
    assert_eq!(outbox.journal().successes("once")?, ["once"]);

    debounce(outbox, "4 superseded", HOUR).await?;
    debounce(outbox, "5 last", BRIEF).await?;
    let _worker = outbox.worker(NEW_WORKER).start().await?;
    outbox.settled().await?;
    ran.push("5 last");
    assert_eq!(outbox.journal().successes("basic")?, ran);
    old_cli(outbox, ["status"]).run().await?;
    old_cli(outbox, ["event", "find"]).run().await.map(drop)
}
