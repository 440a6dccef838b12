//! Older payloads are upgraded, and newer ones wait.

use crate::support::*;

cases![
    payloads_of_every_older_version_are_upgraded,
    a_newer_payload_waits_for_a_newer_worker: dispatch slow,
];

fn newer_worker(outbox: &Outbox) -> outbox_tests::Command<'_> {
    outbox.worker(NEXT).env("OUTBOX_QUEUE", "features")
}

async fn payloads_of_every_older_version_are_upgraded(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(["1", "a few"].map(|euros| PricedV1 { euros: euros.into() })).await?;
    outbox.publish(PricedV2(2)).await?;
    outbox.publish(Priced { cents: 300 }).await?;
    let plain = r#"INSERT INTO outbox_events (event_type, payload) VALUES ('fixture.priced', '{"euros": "4"}');
                   INSERT INTO outbox_events (event_type, version, payload) VALUES ('fixture.priced', 2, '5')"#;
    outbox.database().execute(plain).await?;
    newer_worker(outbox).drain().await?;

    let cents = [100, 200, 300, 400, 500].map(|cents| format!("{cents} cents"));
    assert_eq!(outbox.journal().successes("versioned")?, cents);
    let dead = outbox.only_dead_job().await?;
    assert_mentions(&dead.error, &["does not upgrade to version 2", "invalid digit"]);
    assert_eq!(dead.attempts, 1);
    Ok(())
}

async fn a_newer_payload_waits_for_a_newer_worker(outbox: &Outbox) -> Result<()> {
    outbox.publish_all([250, 350].map(|cents| Priced { cents })).await?;
    outbox.publish(PricedV1 { euros: "1".into() }).await?;
    let log = full_worker(outbox).drain().await?.stderr;
    assert_eq!(log.matches("wait for a worker that can read").count(), 1, "{log}");
    assert_eq!(outbox.journal().successes("versioned")?, ["1 euros"]);
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 2, dead: 0 });

    let _workers = tokio::try_join!(full_worker(outbox).start(), newer_worker(outbox).start())?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(outbox.journal().successes("versioned")?, ["1 euros", "250 cents", "350 cents"]);
    assert_eq!(outbox.journal().attempts("versioned")?, [1; 3]);
    Ok(())
}
