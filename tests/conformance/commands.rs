//! `status`, `handlers` and `dead`.

use serde_json::Value;

use crate::support::*;

cases![
    an_empty_outbox_reports_zeroes_and_empty_lists,
    an_applications_binary_reports_as_the_standalone_one_does: slow,
    a_dead_job_is_retried_by_id_by_handler_or_with_all,
    a_dead_job_is_discarded_by_id_by_handler_or_with_all: slow,
    a_retried_job_gets_all_its_attempts_again: dispatch slow,
    a_running_worker_takes_up_a_retried_job: dispatch,
    dead_commands_change_nothing_when_the_choice_is_unclear: slow,
    discarding_many_jobs_takes_a_yes: slow,
];

/// Two events, each with three dead jobs that would succeed once the gate `mended` is open.
async fn kill_six_jobs(outbox: &Outbox) -> Result<()> {
    let broken = |label| FanOut(Script::new(label).then(Step::FailUntil("mended".into())));
    outbox.publish_all(["a", "b"].map(broken)).await?;
    outbox.worker(WORKER).drain().await?;
    outbox.journal().open_gate("mended")
}

async fn dead_handlers(outbox: &Outbox) -> Result<Vec<String>> {
    let mut ids: Vec<_> = outbox.dead_jobs().await?.into_iter().map(|job| job.handler_id).collect();
    ids.sort();
    Ok(ids)
}

fn job_id(outbox: &Outbox, handler: &str, label: &str) -> Result<String> {
    let run = outbox.journal().runs(handler)?.into_iter().find(|run| run.label == label);
    Ok(run.context("the job never ran")?.job_id)
}

async fn an_empty_outbox_reports_zeroes_and_empty_lists(outbox: &Outbox) -> Result<()> {
    let status = outbox.status().await?;
    assert_eq!(status.events, EventCounts { pending: 0, dispatched: 0, dead: 0 });
    assert_eq!(status.jobs, JobCounts::NONE);
    assert!(outbox.handlers().await?.is_empty());
    assert!(outbox.dead_jobs().await?.is_empty());
    assert!(outbox.cli(["dead", "list", "--events"]).json::<Vec<Value>>().await?.is_empty());
    Ok(())
}

async fn an_applications_binary_reports_as_the_standalone_one_does(outbox: &Outbox) -> Result<()> {
    outbox.publish(Once(Script::new("a").then(fail()))).await?;
    outbox.worker(WORKER).drain().await?;
    let application = |args: &[&str]| outbox.command(WORKER).args(args);

    assert_eq!(
        application(&["status"]).json::<outbox_tests::Status>().await?,
        outbox.status().await?
    );
    assert_eq!(
        application(&["handlers"]).json::<Vec<_>>().await.ok(),
        Some(outbox.handlers().await?)
    );
    let dead = outbox.only_dead_job().await?;
    for (args, expected) in [
        (&["status"][..], &["pending", "dispatched", "open", "dead"][..]),
        (&["handlers"], &["fan.first", "fixture.fan_out", "mail"]),
        (&["dead", "list"], &[&dead.job_id, "the bank is closed"]),
    ] {
        assert_mentions(&application(args).run().await?.stdout.to_lowercase(), expected);
    }
    Ok(())
}

async fn a_dead_job_is_retried_by_id_by_handler_or_with_all(outbox: &Outbox) -> Result<()> {
    let journal = outbox.journal();
    kill_six_jobs(outbox).await?;

    let id = job_id(outbox, "fan.first", "b")?;
    outbox.cli(["dead", "retry", &id]).json::<Value>().await?;
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 1, dead: 5 });
    outbox.cli(["dead", "retry", "--handler", "fan.second", "--yes"]).run().await?;
    outbox.worker(WORKER).drain().await?;
    assert_eq!(journal.successes("fan.first")?, ["b"]);
    assert_eq!(journal.wait_for(Phase::Succeeded, "fan.first", "b").await?.job_id, id);
    assert_eq!(dead_handlers(outbox).await?, ["fan.first", "fan.third", "fan.third"]);

    outbox.cli(["dead", "retry", "--all", "--yes"]).run().await?;
    outbox.worker(WORKER).drain().await?;
    for handler in ["fan.first", "fan.second", "fan.third"] {
        assert_eq!(journal.successes(handler)?, ["a", "b"], "{handler}");
    }
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn a_dead_job_is_discarded_by_id_by_handler_or_with_all(outbox: &Outbox) -> Result<()> {
    kill_six_jobs(outbox).await?;
    outbox.publish(Mail(Script::new("open"))).await?;
    outbox.cli(["relay"]).drain().await?;

    let ids = [job_id(outbox, "fan.first", "a")?, job_id(outbox, "fan.third", "b")?];
    outbox.cli(["dead", "discard", &ids[0], &ids[1], "--yes"]).json::<Value>().await?;
    assert!(outbox.dead_jobs().await?.iter().all(|job| !ids.contains(&job.job_id)));
    outbox.cli(["dead", "discard", "--handler", "fan.second", "--yes"]).run().await?;
    assert_eq!(dead_handlers(outbox).await?, ["fan.first", "fan.third"]);
    outbox.cli(["dead", "discard", "--all", "--yes"]).run().await?;

    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 1, dead: 0 });
    Ok(())
}

async fn a_retried_job_gets_all_its_attempts_again(outbox: &Outbox) -> Result<()> {
    outbox.publish(ViaAnyhow(Script::new("a").then(fail()))).await?;
    outbox.worker(WORKER).drain().await?;
    outbox.cli(["dead", "retry", "--all", "--yes"]).run().await?;
    outbox.worker(WORKER).drain().await?;

    assert_eq!(outbox.journal().attempts("anyhow")?, [1, 2, 1, 2]);
    assert_eq!(outbox.only_dead_job().await?.attempts, 2);
    Ok(())
}

async fn a_running_worker_takes_up_a_retried_job(outbox: &Outbox) -> Result<()> {
    let _worker = outbox.worker(WORKER).start().await?;
    outbox.publish(Once(Script::new("a").then(Step::FailUntil("mended".into())))).await?;
    assert_eq!(outbox.settled().await?.jobs.dead, 1);

    outbox.journal().open_gate("mended")?;
    outbox.cli(["dead", "retry", "--all", "--yes"]).run().await?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(outbox.journal().successes("once")?, ["a"]);
    Ok(())
}

async fn dead_commands_change_nothing_when_the_choice_is_unclear(outbox: &Outbox) -> Result<()> {
    kill_six_jobs(outbox).await?;
    let unknown_job = "evt:00000000-0000-8000-8000-000000000000:fan.first";
    for (args, cause) in [
        (&["discard", "--yes"][..], "--all"),
        (&["discard", "--all", "--handler", "fan.first", "--yes"], "--handler"),
        (&["discard", "--handler", "fan.fourth", "--yes"], "fan.fourth"),
        (&["retry", "nonsense"], "nonsense"),
        (&["retry", unknown_job], unknown_job),
    ] {
        assert_mentions(&outbox.cli(["dead"]).args(args).refusal().await?, &[cause]);
    }
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 0, dead: 6 });
    Ok(())
}

async fn discarding_many_jobs_takes_a_yes(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(vec![Once(Script::new("a").then(fail())); 11]).await?;
    outbox.worker(WORKER).drain().await?;

    assert_mentions(&outbox.cli(["dead", "discard", "--all"]).refusal().await?, &["11", "--yes"]);
    assert_eq!(outbox.status().await?.jobs.dead, 11);
    outbox.cli(["dead", "discard", "--all", "--yes"]).run().await?;
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}
