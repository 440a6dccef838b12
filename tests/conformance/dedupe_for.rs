//! `.dedupe_for(life)`: a dedupe key that ends before its event does, or after.

use outbox_core::{cancel, erase, publish};
use outbox_worker::admin::Outcome;
use outbox_worker::testing::TestOutbox;

use crate::in_process::admin;
use crate::support::*;

cases![
    a_short_life_ends_with_or_without_a_worker,
    a_long_life_outlasts_the_payload,
    the_test_kit_moves_over_a_keys_life,
];

const HOUR: Duration = Duration::from_secs(3600);
const MINUTE: Duration = Duration::from_secs(60);
const BRIEF: Duration = Duration::from_millis(300);

/// Publishes with the label as its dedupe key, and returns whether the event was written.
async fn is_written(outbox: &Outbox, label: &str, life: Option<Duration>) -> Result<bool> {
    let (mut tx, event) = (outbox.database().begin().await?, keyed(label, Script::new(label)));
    let publishing = publish(tx.open(), &event).dedupe_key(label);
    let published = match life {
        Some(life) => publishing.dedupe_for(life).await?,
        None => publishing.await?,
    };
    tx.commit().await?;
    Ok(!published.is_duplicate())
}

async fn a_short_life_ends_with_or_without_a_worker(outbox: &Outbox) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &basic("later")).dedupe_key("later").dedupe_for(BRIEF).delay(HOUR).await?;
    tx.commit().await?;
    assert!(is_written(outbox, "for good", None).await?);
    assert!(is_written(outbox, "b", Some(BRIEF)).await?);

    let before = std::time::Instant::now();
    assert!(is_written(outbox, "a", Some(BRIEF)).await?);
    wait_until("the key to be free", async || is_written(outbox, "a", Some(HOUR)).await).await?;
    assert!(before.elapsed() >= BRIEF);
    // The life that counts is that of the event which has the key.
    for label in ["a", "for good"] {
        assert!(!is_written(outbox, label, Some(Duration::from_millis(1))).await?);
    }

    let _worker = outbox.worker(WORKER).start().await?;
    wait_until("a worker to free it", async || is_written(outbox, "b", None).await).await?;
    let mut tx = outbox.database().begin().await?;
    assert!(cancel::<Basic>(tx.open(), "later").await?, "a waiting event keeps its key");
    tx.commit().await?;
    outbox.settled().await?;
    assert_eq!(outbox.journal().successes("unordered")?, ["a", "a", "b", "b", "for good"]);
    Ok(())
}

async fn a_long_life_outlasts_the_payload(outbox: &Outbox) -> Result<()> {
    let (database, mut tx) = (outbox.database(), outbox.database().begin().await?);
    let event = keyed("ann", Script::new("secret"));
    let publishing = publish(tx.open(), &event).header("name", "secret").returning_id();
    let published = publishing.dedupe_key("ann").dedupe_for(HOUR).await?;
    tx.commit().await?;
    assert!(is_written(outbox, "bob", Some(HOUR)).await?);

    let _worker = outbox.worker(WORKER).args(["--retention", "100ms"]).start().await?;
    let whole = "outbox_events WHERE payload <> 'null' OR headers IS NOT NULL";
    wait_until("the payloads to go", async || Ok(database.count(whole).await? == 0)).await?;
    assert_eq!(outbox.journal().successes("unordered")?, ["bob", "secret"]);
    assert!(!is_written(outbox, "ann", None).await?);
    assert!(!is_written(outbox, "ann", Some(HOUR)).await?);

    let id = published.id().context("no id")?;
    assert_eq!(admin(outbox).wait_for(id, MINUTE).await?, Outcome::Gone);
    assert_mentions(&outbox.cli(["event", "find", "ann"]).run().await?.stdout, &["pruned"]);
    let backfill = ["backfill", "--since", "1h", "--handler", "unordered"];
    assert_eq!(outbox.cli(backfill).json::<serde_json::Value>().await?["replayed"], 0);

    let mut tx = database.begin().await?;
    assert!(!cancel::<Keyed>(tx.open(), "ann").await?);
    assert_eq!(erase(tx.open(), "ann").await?, 1);
    tx.commit().await?;
    assert!(is_written(outbox, "ann", Some(BRIEF)).await?);

    // An hour later, nothing is left of either.
    database.execute("UPDATE outbox_dedupe_expiries SET expires_at = expires_at - 3600000").await?;
    wait_until("the rows to go", async || {
        let expiries = database.count("outbox_dedupe_expiries").await?;
        Ok(expiries + database.count("outbox_events").await? == 0)
    })
    .await
}

async fn the_test_kit_moves_over_a_keys_life(outbox: &Outbox) -> Result<()> {
    on_pool!(outbox.database(), pool => {
        let kit = TestOutbox::on(pool.clone()).handlers([""; 0]).build().await?;
        // Each is first pending, and then dead for want of a handler.
        for relays in [false, true] {
            let key = relays.to_string();
            assert!(is_written(outbox, &key, Some(HOUR * 2)).await?);
            if relays {
                kit.run_until_idle().await?;
            }
            kit.advance(HOUR).await?;
            assert!(!is_written(outbox, &key, Some(HOUR)).await?);
            kit.advance(HOUR + Duration::from_secs(1)).await?;
            assert!(is_written(outbox, &key, Some(HOUR)).await?);
        }
    });
    Ok(())
}
