//! A worker dies, or only looks dead.

use crate::support::*;

cases![
    every case: dispatch;
    a_worker_that_loses_its_first_lease_still_starts: postgres_alone slow,
    many_dead_workers_are_evicted_by_one_write: postgres_alone,
    a_job_that_aborts_the_process_dies_alone: slow,
    the_jobs_of_a_killed_worker_run_elsewhere,
    leases_are_kept_while_handlers_block_every_thread: slow,
];

async fn a_job_that_aborts_the_process_dies_alone(outbox: &Outbox) -> Result<()> {
    let work = |milliseconds| Step::Work(Duration::from_millis(milliseconds));
    // The neighbours outlast it, so they are cut short whenever they share its process.
    let neighbour = |number| Script::new(label(number)).then(work(150));
    let culprit = Script::new("culprit").then(work(50)).then(Step::Abort);
    outbox.publish_all([neighbour(0), culprit, neighbour(1), neighbour(2)].map(Once)).await?;
    outbox.publish(Patient(neighbour(3))).await?;

    let mut restarts = 0;
    let start = || worker(outbox).args(["--until-idle", "--lease", "1s"]);
    while !start().output().await?.status.success() {
        restarts += 1;
        assert!(restarts <= 10, "it is still being run");
    }

    let journal = outbox.journal();
    let culprit = journal.wait_for(Phase::Started, "once", "culprit").await?;
    let dead = outbox.only_dead_job().await?;
    assert_eq!(dead.job_id, culprit.job_id);
    assert!(dead.error.contains("crashed"), "{}", dead.error);
    let mut survivors = [journal.successes("once")?, journal.successes("patient")?].concat();
    survivors.dedup();
    assert_eq!(survivors, [0, 1, 2, 3].map(label));
    assert!(journal.attempts("patient")?.iter().all(|&attempt| attempt == 1));
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 0, dead: 1 });
    Ok(())
}

async fn the_jobs_of_a_killed_worker_run_elsewhere(outbox: &Outbox) -> Result<()> {
    let mut load = Load::new(outbox).await?;
    load.publish(5, &[wait_at("go")]).await?;
    let first = worker(outbox).start().await?;
    outbox.journal().wait_for_runs("tx", 1).await?;

    drop(first);
    let killed = Instant::now();
    outbox.journal().open_gate("go")?;
    let _second = worker(outbox).start().await?;
    load.all_done().await?;
    note_time(outbox, "a killed worker's jobs are done", killed);
    Ok(())
}

async fn many_dead_workers_are_evicted_by_one_write(outbox: &Outbox) -> Result<()> {
    let note_evictions = "
        CREATE TABLE evictions (by_transaction bigint DEFAULT txid_current(), worker bigint);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN INSERT INTO evictions (worker) VALUES (OLD.id); RETURN NULL; END $$;
        CREATE TRIGGER note AFTER DELETE ON outbox_workers FOR EACH ROW EXECUTE FUNCTION note();
        INSERT INTO outbox_workers (id, service, host, pid, relays, uses_redis, lease_ms, started_at, seen_at, protocol)
        SELECT id, 's', 'host', id, true, false, 1, 1, 1, 2 FROM generate_series(1, 20) AS id";
    outbox.database().execute(note_evictions).await?;
    let _relay = relay(outbox).args(SAFE_LEASE).start().await?;
    wait_for_rows(outbox, 20, "evictions").await?;
    let writes = "(SELECT DISTINCT by_transaction FROM evictions) AS writes";
    assert_eq!(outbox.database().count(writes).await?, 1);
    Ok(())
}

async fn leases_are_kept_while_handlers_block_every_thread(outbox: &Outbox) -> Result<()> {
    let threads = std::thread::available_parallelism()?.get().max(4);
    let jobs = threads + 2;
    let concurrency = jobs.to_string();
    let worker =
        worker(outbox).args(["--concurrency", &concurrency]).args(SAFE_LEASE).start().await?;
    let mut processes = [worker, relay(outbox).args(SAFE_LEASE).start().await?];
    let blocking = |number| Once(Script::new(label(number)).then(Step::BlockAt("go".into())));
    outbox.publish_all((0..jobs).map(blocking)).await?;
    outbox.journal().wait_for_runs("once", threads).await?;

    outlive(PAST_THE_SAFE_LEASE, &mut processes).await?;
    assert_eq!(outbox.journal().runs("once")?.len(), threads, "a thread was still free");
    outbox.journal().open_gate("go")?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(outbox.journal().attempts("once")?, vec![1; jobs]);
    assert!(!processes[1].log()?.contains(EVICTED_ANOTHER));
    Ok(())
}

async fn a_worker_that_loses_its_first_lease_still_starts(outbox: &Outbox) -> Result<()> {
    let miss_the_first_renewal = "
        CREATE SEQUENCE renewals;
        CREATE FUNCTION miss() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN IF nextval('renewals') = 1 THEN RETURN NULL; END IF; RETURN NEW; END $$;
        CREATE TRIGGER miss BEFORE UPDATE ON outbox_workers FOR EACH ROW EXECUTE FUNCTION miss()";
    outbox.database().execute(miss_the_first_renewal).await?;
    let log = worker(outbox).start().await?.log()?;
    assert!(log.contains(LOST_ITS_LEASE), "{log}");
    Ok(())
}
