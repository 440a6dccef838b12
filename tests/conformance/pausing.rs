//! `pause` and `resume`.

use serde_json::Value;

use crate::support::*;

cases![
    a_paused_handlers_jobs_wait_and_no_others_do: dispatch slow,
    running_workers_heed_a_queues_pause_and_its_end: dispatch,
    resuming_says_what_stays_paused: slow,
    an_unknown_or_unclear_target_is_refused: slow,
];

async fn a_paused_handlers_jobs_wait_and_no_others_do(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    outbox.cli(["pause", "--handler", "fan.second"]).run().await?;
    outbox.publish_all(labels(3).into_iter().map(Script::new).map(FanOut)).await?;
    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("fan.first")?, labels(3));
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 3, dead: 0 });
    let handlers: Vec<Value> = outbox.cli(["handlers"]).json().await?;
    let paused: Vec<_> =
        handlers.iter().filter(|row| row["paused"] == true).map(|row| &row["id"]).collect();
    assert_eq!(paused, ["fan.second"]);

    outbox.cli(["resume", "--handler", "fan.second"]).run().await?;
    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().attempts("fan.second")?, [1; 3]);
    Ok(())
}

async fn running_workers_heed_a_queues_pause_and_its_end(outbox: &Outbox) -> Result<()> {
    let start = || outbox.worker(WORKER).env("OUTBOX_QUEUE", "default,mail").start();
    let _workers = tokio::try_join!(start(), start())?;
    outbox.cli(["pause", "--queue", "mail"]).run().await?;
    outbox.publish(Mail(Script::new("held"))).await?;
    outbox.publish(basic("later")).await?;
    outbox.journal().wait_for(Phase::Succeeded, "basic", "later").await?;
    outbox.worker(WORKER).env("OUTBOX_QUEUE", "mail").drain().await?;
    assert!(outbox.journal().runs("mail")?.is_empty());

    outbox.cli(["resume", "--queue", "mail"]).run().await?;
    outbox.settled().await?;
    assert_eq!(outbox.journal().attempts("mail")?, [1]);
    Ok(())
}

async fn resuming_says_what_stays_paused(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    for _ in 0..2 {
        outbox.cli(["pause", "--queue", "mail"]).run().await?;
    }
    outbox.cli(["pause", "--handler", "mail"]).run().await?;
    let resumed = outbox.cli(["resume", "--queue", "mail"]).run().await?.stdout;
    assert_mentions(&resumed, &["still paused until `resume --handler`: mail"]);
    let resumed = outbox.cli(["resume", "--handler", " mail "]).run().await?.stdout;
    assert_eq!(resumed, "resumed handler mail\n");
    Ok(())
}

async fn an_unknown_or_unclear_target_is_refused(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    assert_mentions(&outbox.cli(["pause", "--handler", "nobody"]).refusal().await?, &["nobody"]);
    assert_mentions(&outbox.cli(["pause", "--queue", "male"]).refusal().await?, &["male", "mail"]);
    assert_mentions(&outbox.cli(["pause"]).refusal().await?, &["--handler", "--queue"]);
    outbox.cli(["pause", "--handler", "mail", "--queue", "mail"]).refusal().await.map(drop)
}
