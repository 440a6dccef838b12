//! What a release stored opens whole in every later one.
//!
//! `tests/released` has the rows of a populated database for each earlier version of the schema. They are
//! loaded into that version, which its checksum pins, and then migrated.

use outbox_core::{Migration, cancel, migrations};
use sha2::{Digest, Sha256};

use crate::support::*;

cases![
    a_database_of_version_1_opens_whole: unmigrated dispatch,
    migration_2_is_as_it_was_released: unmigrated,
];

const POSTGRES_1: [&str; 2] = [
    "7663df48b2b9ab4151e708a4697fbe0fe4f15026d6ef7fae2e1fac9cb71fa04f",
    include_str!("../released/0001/postgres.sql"),
];
const SQLITE_1: [&str; 2] = [
    "6d2a16b05e05f1855d7495d6da183f430601233674f523e22fb521a10184761f",
    include_str!("../released/0001/sqlite.sql"),
];

const POSTGRES_2: &str = "3b793344fd2b0d10ef77cde6c46e366210f5add216a3c65b82cce7f7c8af64d9";
const SQLITE_2: &str = "2d72f7cf4fc9d6c76939c392de8299b92533cc94eda457785644b01b83e13b00";

/// The SQL of a migration, which must still have this checksum.
fn released_migration(outbox: &Outbox, version: usize, checksum: &str) -> &'static str {
    let all: &[Migration] =
        outbox.database().pick(migrations::<sqlx::Postgres>(), migrations::<sqlx::Sqlite>());
    let sql = all[version - 1].sql();
    assert_eq!(format!("{:x}", Sha256::digest(sql)), checksum, "a released migration changed");
    sql
}

async fn migration_2_is_as_it_was_released(outbox: &Outbox) -> Result<()> {
    released_migration(outbox, 2, outbox.database().pick(POSTGRES_2, SQLITE_2));
    Ok(())
}

async fn restore_version_1(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    let [checksum, rows] = database.pick(POSTGRES_1, SQLITE_1);
    database.execute(released_migration(outbox, 1, checksum)).await?;
    database.execute(rows).await?;
    database.migrate().await
}

async fn a_database_of_version_1_opens_whole(outbox: &Outbox) -> Result<()> {
    restore_version_1(outbox).await?;
    let (database, journal) = (outbox.database(), outbox.journal());
    let status = outbox.status().await?;
    assert_eq!(status.events, EventCounts { pending: 2, dispatched: 9, dead: 1 });
    assert_eq!(status.jobs, JobCounts { open: 7, dead: 2 });
    let dead = outbox.dead_jobs().await?;
    let dead_ids: Vec<_> = dead.iter().map(|job| job.job_id.as_str()).collect();
    let stored_id = database.pick(
        "evt:0028a443-9db6-815c-beec-c9d1cabf8c8e:once",
        "evt:36365005-2354-86e1-b64b-3401a8bdcc77:once",
    );
    assert!(dead_ids.contains(&stored_id), "{dead_ids:?}");
    assert!(dead.iter().all(|job| job.error == "the gate mended is shut"));

    journal.open_gate("mended")?;
    let worker = || outbox.worker(WORKER).args(["--retention", "99y", "--lease", "2s"]);
    worker().drain().await?;
    // One was held by a worker that had been killed.
    assert_eq!(journal.successes("basic")?, ["pending", "running"]);
    let runs = journal.runs("basic")?;
    let pending = runs.iter().find(|run| run.label == "pending").context("no run")?;
    assert_eq!((&*pending.correlation_id, &*pending.headers["tenant"]), ("request", "é"));
    assert_eq!(journal.attempts("plain")?, [2]);
    assert!(journal.runs("ordered")?.is_empty() && journal.runs("patient")?.is_empty());

    outbox.cli(["dead", "retry", "--all"]).run().await?;
    outbox.cli(["resume", "--handler", "patient"]).run().await?;
    worker().drain().await?;
    let in_order: Vec<_> = journal.runs("ordered")?.into_iter().map(|run| run.label).collect();
    assert_eq!(in_order, ["0", "1", "2", "3"]);
    assert_eq!(journal.runs("once")?.pop().context("no run")?.job_id, stored_id);
    assert!(journal.runs("patient")?.pop().context("no run")?.replay);

    let mut tx = database.begin().await?;
    let again = outbox_core::publish(tx.open(), &Patient(Script::new("again"))).dedupe_key("kept");
    assert!(again.await?.is_duplicate());
    assert!(cancel::<Basic>(tx.open(), "reminder").await?, "the delayed event was not waiting");
    tx.commit().await?;
    outbox.publish(basic("new")).await?;
    worker().drain().await?;
    assert_eq!(journal.successes("basic")?, ["new", "pending", "running"]);
    // The job for BullMQ waits for a relay that has its queue.
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 1, dead: 0 });
    Ok(())
}
