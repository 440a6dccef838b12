//! A worker that wakes after its lease can change nothing.

use outbox_tests::{Command, Signal};

use crate::load::{create_ledger, ledger};
use crate::support::*;

cases![
    every case: dispatch;
    a_late_ok_is_refused,
    a_late_error_is_refused: slow,
    a_late_commit_is_refused: own_postgres postgres_alone slow,
    a_late_commit_is_refused_when_the_same_process_has_the_job_again: postgres_only slow,
    a_frozen_workers_transaction_does_not_block_the_next: postgres_only slow,
    recovery_races_completion: postgres_only slow,
];

/// Waits in each process until [`let_return`] says how it ends there.
fn undecided() -> Script {
    Script::new("a").then(wait_at("return-{pid}")).then(Step::FailUntil("succeed-{pid}".into()))
}

fn let_return(outbox: &Outbox, worker: &Process, ok: bool) -> Result<()> {
    if ok {
        outbox.journal().open_gate(&format!("succeed-{}", worker.pid()))?;
    }
    outbox.journal().open_gate(&format!("return-{}", worker.pid()))
}

async fn freeze(outbox: &Outbox, worker: &mut Process) -> Result<()> {
    // On SQLite this holds the write lock, so that the worker is not frozen with it.
    let lock = outbox.database().begin().await?;
    worker.freeze()?;
    Ok(lock.rollback().await?)
}

/// Returns a worker that is frozen in the middle of the job, and one that has it now.
async fn hand_over(outbox: &Outbox, handler: &str, next: Command<'_>) -> Result<[Process; 2]> {
    let mut first = worker(outbox).start().await?;
    outbox.journal().wait_for_runs(handler, 1).await?;
    let second = next.args(SAFE_LEASE).start().await?;
    freeze(outbox, &mut first).await?;
    let frozen = Instant::now();
    outbox.journal().wait_for_runs(handler, 2).await?;
    note_time(outbox, &format!("a frozen worker's `{handler}` job runs elsewhere"), frozen);
    Ok([first, second])
}

/// Lets the handler return as its worker wakes, and waits until that worker is gone.
async fn return_late(outbox: &Outbox, mut worker: Process, ok: bool) -> Result<()> {
    let_return(outbox, &worker, ok)?;
    worker.signal(Signal::CONT)?;
    worker.wait_for_log(LOST_ITS_LEASE).await?;
    worker.stop().await.map(drop)
}

/// The first run ends late in one way, and the second in time in the other.
async fn runs_disagree(outbox: &Outbox, late_run_is_ok: bool) -> Result<JobCounts> {
    outbox.publish(Once(undecided())).await?;
    let [first, second] = hand_over(outbox, "once", worker(outbox)).await?;
    return_late(outbox, first, late_run_is_ok).await?;
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 1, dead: 0 });

    let_return(outbox, &second, !late_run_is_ok)?;
    let jobs = outbox.settled().await?.jobs;
    assert_eq!(outbox.journal().attempts("once")?, [1, 1]);
    Ok(jobs)
}

async fn a_late_ok_is_refused(outbox: &Outbox) -> Result<()> {
    assert_eq!(runs_disagree(outbox, true).await?, JobCounts { open: 0, dead: 1 });
    Ok(())
}

async fn a_late_error_is_refused(outbox: &Outbox) -> Result<()> {
    assert_eq!(runs_disagree(outbox, false).await?, JobCounts::NONE);
    Ok(())
}

async fn assert_one_effect(outbox: &Outbox) -> Result<()> {
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(ledger(outbox).await?, ["a #1"]);
    assert_eq!(outbox.journal().successes("basic")?, ["a #1"]);
    Ok(())
}

async fn a_late_commit_is_refused(outbox: &Outbox) -> Result<()> {
    create_ledger(outbox).await?;
    // This role may not end the frozen worker's session, so the COMMIT does reach the server.
    let role = "CREATE ROLE humble LOGIN IN ROLE pg_read_all_data, pg_write_all_data";
    outbox.database().execute(role).await?;
    let humble = worker(outbox).env("DATABASE_URL", url_with(outbox, "user", "humble")?);
    outbox.publish(PostgresTx(undecided())).await?;
    let [first, second] = hand_over(outbox, "tx", humble.args(["--no-migrate"])).await?;
    let open = "pg_stat_activity WHERE state = 'idle in transaction'
                AND query LIKE '%INSERT INTO outbox_events%'";
    wait_for_rows(outbox, 2, open).await?;

    return_late(outbox, first, true).await?;
    assert_eq!(ledger(outbox).await?, [""; 0]);
    let_return(outbox, &second, true)?;
    assert_one_effect(outbox).await
}

async fn a_late_commit_is_refused_when_the_same_process_has_the_job_again(
    outbox: &Outbox,
) -> Result<()> {
    create_ledger(outbox).await?;
    // A handler that never yields cannot be cancelled, so both runs return.
    outbox.publish(PostgresTx(Script::new("a").then(Step::BlockAt("go".into())))).await?;
    let mut worker = worker(outbox).start().await?;
    outbox.journal().wait_for_runs("tx", 1).await?;
    worker.freeze()?;
    let mut relay = relay(outbox).start().await?;
    relay.wait_for_log(EVICTED_ANOTHER).await?;
    worker.signal(Signal::CONT)?;
    outbox.journal().wait_for_runs("tx", 2).await?;

    outbox.journal().open_gate("go")?;
    let both_returned = async || Ok(outbox.journal().successes("tx")?.len() == 2);
    wait_until("both runs to return", both_returned).await?;
    assert_one_effect(outbox).await
}

async fn a_frozen_workers_transaction_does_not_block_the_next(outbox: &Outbox) -> Result<()> {
    create_ledger(outbox).await?;
    // The second run writes the same entry, and so waits for the first run's transaction.
    outbox.database().execute("CREATE UNIQUE INDEX ON ledger (entry)").await?;
    outbox.publish(PostgresTx(undecided())).await?;
    let [first, second] = hand_over(outbox, "tx", worker(outbox)).await?;
    let_return(outbox, &second, true)?;
    assert_one_effect(outbox).await?;

    return_late(outbox, first, true).await?;
    assert_one_effect(outbox).await
}

async fn recovery_races_completion(outbox: &Outbox) -> Result<()> {
    let mut load = Load::new(outbox).await?;
    let mut racer = worker(outbox).args(["--lease", "1s"]).start().await?;
    let _relay = relay(outbox).args(["--lease", "1s"]).start().await?;
    let freezes = async {
        // From just short of the lease to just past it.
        for milliseconds in (850..=1250).step_by(100) {
            let done = outbox.journal().successes("tx")?.len();
            let goes_on = async || Ok(outbox.journal().successes("tx")?.len() > done + 5);
            wait_until("work to go on", goes_on).await?;
            racer.freeze()?;
            tokio::time::sleep(Duration::from_millis(milliseconds)).await;
            racer.signal(Signal::CONT)?;
        }
        Ok(())
    };
    load.during(freezes).await?;
    load.all_done().await?;

    let runs = outbox.journal().entries()?.len();
    racer.stop().await?;
    worker(outbox).drain().await?;
    assert_eq!(outbox.journal().entries()?.len(), runs, "a finished job came back");
    Ok(())
}
