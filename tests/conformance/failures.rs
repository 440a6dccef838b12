//! What an error, a panic or a timeout leads to.

use crate::support::*;

cases![
    the_default_backoff_is_seconds_long: dispatch slow,
    a_failed_job_is_retried_until_it_succeeds: dispatch,
    each_backoff_is_longer_than_the_last: dispatch slow,
    after_the_last_attempt_a_job_is_dead_and_logged: dispatch,
    a_failing_handler_reruns_no_other_handler_or_event: dispatch,
    a_panic_is_a_failed_attempt,
    a_timeout_is_a_failed_attempt: dispatch,
    a_timeout_counts_while_the_handler_never_yields: dispatch slow,
    an_unrecoverable_error_is_dead_at_once,
    anyhow_carries_both_kinds_of_error: slow,
    a_payload_that_does_not_decode_is_dead_at_once_naming_the_field,
    an_error_of_any_size_or_bytes_is_stored: slow,
];

/// The pauses between a handler's runs.
fn pauses(outbox: &Outbox, handler: &str) -> Result<Vec<Duration>> {
    let runs = outbox.journal().runs(handler)?;
    runs.windows(2).map(|pair| Ok(pair[1].at.duration_since(pair[0].at)?)).collect()
}

async fn the_default_backoff_is_seconds_long(outbox: &Outbox) -> Result<()> {
    outbox.publish(Plain(Script::new("a").then(fail()).through_attempt(1))).await?;
    outbox.worker(WORKER).drain().await?;

    assert_eq!(outbox.journal().attempts("plain")?, [1, 2]);
    let pauses = pauses(outbox, "plain")?;
    assert!(pauses[0] >= Duration::from_secs(5) / 2, "{pauses:?}");
    Ok(())
}

async fn a_failed_job_is_retried_until_it_succeeds(outbox: &Outbox) -> Result<()> {
    outbox.publish(Basic(Script::new("a").then(fail()).through_attempt(2))).await?;
    outbox.worker(WORKER).drain().await?;

    assert_eq!(outbox.journal().attempts("basic")?, [1, 2, 3]);
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn each_backoff_is_longer_than_the_last(outbox: &Outbox) -> Result<()> {
    outbox.publish(Patient(Script::new("a").then(fail()))).await?;
    outbox.worker(WORKER).drain().await?;

    assert_eq!(outbox.journal().attempts("patient")?, [1, 2, 3]);
    // 200 ms and then five times that, less up to half for jitter.
    let pauses = pauses(outbox, "patient")?;
    assert!(pauses[0] >= Duration::from_millis(100), "{pauses:?}");
    assert!(pauses[1] >= Duration::from_millis(500), "{pauses:?}");
    Ok(())
}

async fn after_the_last_attempt_a_job_is_dead_and_logged(outbox: &Outbox) -> Result<()> {
    outbox.publish(Basic(Script::new("a").then(fail()))).await?;
    let log = outbox.worker(WORKER).drain().await?.stderr;

    assert_eq!(outbox.journal().attempts("basic")?, [1, 2, 3, 4, 5]);
    let run = &outbox.journal().runs("basic")?[0];
    let dead = outbox.only_dead_job().await?;
    assert_eq!((&dead.job_id, &dead.event_id), (&run.job_id, &run.event_id));
    assert_eq!((dead.handler_id.as_str(), dead.attempts), ("basic", 5));
    assert_mentions(&dead.error, &["the bank is closed"]);

    let errors: Vec<_> = log.lines().filter(|line| line.contains("ERROR")).collect();
    assert_eq!(errors.len(), 1, "{errors:?}");
    assert_mentions(errors[0], &[&run.job_id, "the bank is closed"]);
    Ok(())
}

async fn a_failing_handler_reruns_no_other_handler_or_event(outbox: &Outbox) -> Result<()> {
    let mut scripts: Vec<_> = labels(30).into_iter().map(Script::new).collect();
    scripts[10] = scripts[10].clone().then(fail()).only_in("fan.second");
    scripts[20] = scripts[20].clone().then(Step::Panic("oops".into())).only_in("fan.second");
    outbox.publish_all(scripts.into_iter().map(FanOut)).await?;
    outbox.worker(WORKER).drain().await?;

    let journal = outbox.journal();
    for handler in ["fan.first", "fan.third"] {
        assert_eq!(journal.successes(handler)?, labels(30));
        assert_eq!(journal.attempts(handler)?, [1; 30]);
    }
    assert_eq!(journal.successes("fan.second")?.len(), 28);
    let mut retried = journal.runs("fan.second")?;
    assert_eq!(retried.len(), 32);
    retried.retain(|run| run.attempt == 2);
    retried.sort_by_key(|run| run.label.clone());
    assert_eq!(retried.iter().map(|run| &run.label).collect::<Vec<_>>(), ["0010", "0020"]);
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 0, dead: 2 });
    Ok(())
}

async fn a_panic_is_a_failed_attempt(outbox: &Outbox) -> Result<()> {
    let panics = Script::new("a").then(Step::Panic("index out of range".into()));
    outbox.publish(Basic(panics.clone().through_attempt(1))).await?;
    outbox.publish(Once(panics)).await?;
    outbox.worker(WORKER).drain().await?;

    assert_eq!(outbox.journal().attempts("basic")?, [1, 2]);
    let dead = outbox.only_dead_job().await?;
    assert_eq!(dead.handler_id, "once");
    assert_mentions(&dead.error, &["panic", "index out of range"]);
    Ok(())
}

async fn a_timeout_is_a_failed_attempt(outbox: &Outbox) -> Result<()> {
    let hangs = Script::new("a").then(Step::WaitAt("never".into())).only_in("hasty");
    outbox.publish(Hasty(hangs)).await?;
    outbox.worker(WORKER).drain().await?;

    assert_eq!(outbox.journal().attempts("hasty")?, [1, 2]);
    assert_eq!(outbox.journal().attempts("hasty.bystander")?, [1]);
    let dead = outbox.only_dead_job().await?;
    assert_eq!((dead.handler_id.as_str(), dead.attempts), ("hasty", 2));
    assert_mentions(&dead.error, &["time", "300ms"]);
    Ok(())
}

async fn a_timeout_counts_while_the_handler_never_yields(outbox: &Outbox) -> Result<()> {
    let journal = outbox.journal();
    let blocks = Script::new("a").then(Step::BlockAt("go".into())).only_in("strict");
    outbox.publish(Strict(blocks)).await?;
    let worker = outbox.worker(WORKER).start().await?;

    assert_eq!(outbox.settled().await?.jobs, JobCounts { open: 0, dead: 1 });
    assert_eq!(journal.successes("strict.bystander")?, ["a"]);
    outbox.publish(basic("later")).await?;
    journal.wait_for(Phase::Succeeded, "basic", "later").await?;

    // Its late `Ok` changes nothing.
    journal.open_gate("go")?;
    journal.wait_for(Phase::Succeeded, "strict", "a").await?;
    worker.stop().await?;
    assert_mentions(&outbox.only_dead_job().await?.error, &["time", "300ms"]);
    Ok(())
}

async fn an_unrecoverable_error_is_dead_at_once(outbox: &Outbox) -> Result<()> {
    outbox.publish(Basic(Script::new("a").then(give_up()))).await?;
    outbox.worker(WORKER).drain().await?;

    assert_eq!(outbox.journal().attempts("basic")?, [1]);
    let dead = outbox.only_dead_job().await?;
    assert_eq!(dead.attempts, 1);
    assert_mentions(&dead.error, &["no such account"]);
    Ok(())
}

async fn anyhow_carries_both_kinds_of_error(outbox: &Outbox) -> Result<()> {
    outbox
        .publish_all([fail(), give_up()].map(|step| ViaAnyhow(Script::new("a").then(step))))
        .await?;
    outbox.worker(WORKER).drain().await?;

    let mut dead = outbox.dead_jobs().await?;
    dead.sort_by_key(|job| job.attempts);
    assert_eq!(dead.iter().map(|job| job.attempts).collect::<Vec<_>>(), [1, 2]);
    assert_mentions(&dead[0].error, &["while paying: no such account"]);
    assert_mentions(&dead[1].error, &["while paying: the bank is closed"]);
    Ok(())
}

async fn a_payload_that_does_not_decode_is_dead_at_once_naming_the_field(
    outbox: &Outbox,
) -> Result<()> {
    let insert = r#"INSERT INTO outbox_events (event_type, payload)
                    VALUES ('fixture.keyed', '{"key": "a", "script": {"label": 7}}')"#;
    outbox.database().execute(insert).await?;
    outbox.worker(WORKER).drain().await?;

    assert!(outbox.journal().entries()?.is_empty());
    let dead = outbox.dead_jobs().await?;
    assert_eq!(dead.len(), 2);
    for job in dead {
        assert_eq!(job.attempts, 1);
        assert_mentions(&job.error, &["script.label", "expected a string"]);
    }
    Ok(())
}

async fn an_error_of_any_size_or_bytes_is_stored(outbox: &Outbox) -> Result<()> {
    let steps = [
        // Characters of three bytes and of four, so that no cut falls on a boundary in both.
        Step::FailRepeating("€".into(), 2_700_000),
        Step::FailRepeating("a😀".into(), 100_000),
        Step::Fail("before\0after".into()),
        Step::Panic("before\0after".into()),
    ];
    let scripts = steps.into_iter().map(|step| Script::new("fails").then(step));
    outbox.publish_all(scripts.chain([Script::new("fine")]).map(Once)).await?;
    let log = outbox.worker(WORKER).drain().await?.stderr;

    assert_eq!(outbox.journal().successes("once")?, ["fine"]);
    assert_eq!(outbox.journal().attempts("once")?, [1; 5]);
    let errors: Vec<_> = outbox.dead_jobs().await?.into_iter().map(|job| job.error).collect();
    let holding = |text| errors.iter().filter(|error| error.contains(text)).count();
    assert_eq!(["€€€", "a😀a😀", "before", "after"].map(holding), [1, 1, 2, 2]);
    assert!(errors.iter().all(|error| error.len() < 100_000), "an error was not cut short");
    assert!(log.len() < 400_000, "the log holds {} bytes", log.len());
    Ok(())
}
