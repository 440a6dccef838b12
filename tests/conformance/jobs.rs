//! One job for each event and handler, whoever relays and whoever works.

use std::collections::HashSet;

use crate::support::*;

cases![
    every case: dispatch;
    every_handler_runs_every_event_once,
    a_job_id_is_made_of_the_event_id_and_the_handler_id,
    a_waiting_handler_holds_back_no_other,
    a_queue_is_served_only_by_the_workers_that_name_it: slow,
    several_relays_and_workers_run_each_job_once: slow,
    a_worker_without_a_relay_leaves_events_pending: slow,
    two_databases_keep_their_jobs_apart: slow,
];

const FAN: [&str; 3] = ["fan.first", "fan.second", "fan.third"];

fn fan_out(label: &String) -> FanOut {
    FanOut(Script::new(label))
}

async fn every_handler_runs_every_event_once(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(labels(250).iter().map(fan_out)).await?;
    outbox.worker(WORKER).drain().await?;

    for handler in FAN {
        assert_eq!(outbox.journal().successes(handler)?, labels(250), "{handler}");
    }
    assert_eq!(outbox.journal().all(Phase::Started)?.len(), 750);
    let status = outbox.status().await?;
    assert_eq!(status.events, EventCounts { pending: 0, dispatched: 250, dead: 0 });
    assert_eq!(status.jobs, JobCounts::NONE);
    Ok(())
}

async fn a_job_id_is_made_of_the_event_id_and_the_handler_id(outbox: &Outbox) -> Result<()> {
    let retried = Script::new("retried").then(fail()).through_attempt(1);
    outbox.publish_all([FanOut(retried), FanOut(Script::new("other"))]).await?;
    outbox.worker(WORKER).drain().await?;

    let runs = outbox.journal().all(Phase::Started)?;
    assert_eq!(runs.len(), 9);
    for run in &runs {
        assert_eq!(run.job_id, format!("evt:{}:{}", run.event_id, run.handler));
        let groups: Vec<_> = run.event_id.split('-').map(str::len).collect();
        assert_eq!(groups, [8, 4, 4, 4, 12], "{} is no UUID", run.event_id);
        for other in &runs {
            assert_eq!(run.event_id == other.event_id, run.label == other.label);
        }
    }
    Ok(())
}

async fn a_waiting_handler_holds_back_no_other(outbox: &Outbox) -> Result<()> {
    let waiting = |label| Script::new(label).then(Step::WaitAt("go".into())).only_in("fan.first");
    outbox.publish_all(labels(5).into_iter().map(waiting).map(FanOut)).await?;
    let _worker = outbox.worker(WORKER).start().await?;

    let journal = outbox.journal();
    wait_until("the other handlers", async || Ok(journal.all(Phase::Succeeded)?.len() == 10))
        .await?;
    outbox.wait_for_status("their jobs to be done", |status| status.jobs.open == 5).await?;
    assert!(journal.successes("fan.first")?.is_empty());

    journal.open_gate("go")?;
    outbox.settled().await?;
    assert_eq!(journal.successes("fan.first")?, labels(5));
    Ok(())
}

async fn a_queue_is_served_only_by_the_workers_that_name_it(outbox: &Outbox) -> Result<()> {
    let journal = outbox.journal();
    outbox.publish(Mail(Script::new("first"))).await?;
    outbox.publish(basic("first")).await?;
    outbox.worker(WORKER).args(["--queue", "default"]).drain().await?;
    assert_eq!(journal.successes("basic")?, ["first"]);
    assert!(journal.runs("mail")?.is_empty());
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 1, dead: 0 });

    outbox.publish(basic("second")).await?;
    outbox.worker(WORKER).args(["--queue", "mail"]).drain().await?;
    assert_eq!(journal.successes("basic")?, ["first"]);
    assert_eq!(journal.successes("mail")?, ["first"]);

    outbox.publish(Mail(Script::new("second"))).await?;
    outbox.worker(WORKER).args(["--queue", "mail", "--queue", "default"]).drain().await?;
    assert_eq!(journal.successes("basic")?, ["first", "second"]);
    assert_eq!(journal.successes("mail")?, ["first", "second"]);
    Ok(())
}

async fn several_relays_and_workers_run_each_job_once(outbox: &Outbox) -> Result<()> {
    let worker = || outbox.worker(WORKER).args(["--no-relay", "--concurrency", "4"]).start();
    let relay = || outbox.cli(["relay"]).start();
    let (first, second, third, fourth) = tokio::try_join!(worker(), worker(), relay(), relay())?;

    for batch in labels(300).chunks(10) {
        outbox.publish_all(batch.iter().map(fan_out)).await?;
    }
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    tokio::try_join!(first.stop(), second.stop(), third.stop(), fourth.stop())?;

    for handler in FAN {
        assert_eq!(outbox.journal().successes(handler)?, labels(300), "{handler}");
    }
    let runs = outbox.journal().all(Phase::Started)?;
    assert_eq!(runs.iter().map(|run| &run.job_id).collect::<HashSet<_>>().len(), runs.len());
    Ok(())
}

async fn a_worker_without_a_relay_leaves_events_pending(outbox: &Outbox) -> Result<()> {
    outbox.publish(Mail(Script::new("relayed"))).await?;
    outbox.worker(WORKER).drain().await?;
    outbox.publish(Mail(Script::new("waits"))).await?;

    let worker = outbox.worker(WORKER).args(["--no-relay", "--queue", "mail"]).start().await?;
    let relayed_job_is_done = |status: &outbox_tests::Status| status.jobs.open == 0;
    outbox.wait_for_status("the relayed job", relayed_job_is_done).await?;
    assert_eq!(event_statuses(outbox).await?, ["dispatched", "pending"]);

    let _relay = outbox.cli(["relay"]).start().await?;
    let run = outbox.journal().wait_for(Phase::Succeeded, "mail", "waits").await?;
    assert_eq!(run.pid, worker.pid());
    Ok(())
}

async fn two_databases_keep_their_jobs_apart(outbox: &Outbox) -> Result<()> {
    let other = Outbox::create(outbox.setup(), STANDALONE).await?;
    let compared = async {
        other.database().migrate().await?;
        let _workers =
            tokio::try_join!(outbox.worker(WORKER).start(), other.worker(WORKER).start())?;
        for label in labels(20) {
            outbox.publish(basic(&label)).await?;
            other.publish(basic(&label)).await?;
        }
        tokio::try_join!(outbox.settled(), other.settled())?;
        anyhow::Ok((outbox.journal().runs("basic")?, other.journal().runs("basic")?))
    }
    .await;
    other.destroy().await?;

    let (ours, theirs) = compared?;
    assert_eq!((ours.len(), theirs.len()), (20, 20));
    let job_ids: HashSet<_> = ours.iter().chain(&theirs).map(|run| &run.job_id).collect();
    assert_eq!(job_ids.len(), 40, "job ids are idempotency keys, so they must differ");
    Ok(())
}
