//! A process arrives while a worker of the last release, which knows of none, still relays.

use crate::support::*;

cases![a_process_waits_for_the_last_old_worker_and_then_keeps_order: dispatch unmigrated];

async fn a_process_waits_for_the_last_old_worker_and_then_keeps_order(
    outbox: &Outbox,
) -> Result<()> {
    let old = old_worker(outbox).start().await?;
    let new = outbox.worker(env!("CARGO_BIN_EXE_fixture-process"));
    let new = new.args(["--service", "labels", "--no-relay"]).start().await?;
    let labels = ["0", "1", "2"];
    let of_both_keys = |label| ["a", "b"].map(|key| keyed(key, Script::new(label)));
    outbox.publish_all(labels.into_iter().flat_map(of_both_keys)).await?;
    wait_until("its jobs to be held", async || {
        Ok(element(&status(outbox).await?["handlers"], "id", "labels")?["held"] == 6)
    })
    .await?;
    assert_eq!(outbox.database().count("outbox_instances").await?, 0);

    old.stop().await?;
    let _relay = outbox.cli(["relay"]).start().await?;
    for key in ["a", "b"] {
        let state = format!("SELECT state FROM outbox_instances WHERE id = '{key}'");
        wait_until("the instance to have every label, in order", async || {
            Ok(outbox.database().texts(&state).await? == [json!(labels).to_string()])
        })
        .await?;
    }
    assert_eq!(oldest_protocol(outbox).await?, 2);
    new.stop().await.map(drop)
}
