//! One handler's trouble holds up no other.

use crate::support::*;

cases![
    every case: dispatch;
    a_handler_gets_its_share_of_slots_beside_one_that_hangs: slow,
    a_large_payload_starts_while_others_fill_the_memory_for_them: slow,
    an_event_that_is_not_utf8_dies_alone: unmigrated,
    a_handler_that_keeps_sqlites_write_lock_is_named: sqlite_only slow,
];

async fn a_handler_gets_its_share_of_slots_beside_one_that_hangs(outbox: &Outbox) -> Result<()> {
    let _worker = worker(outbox).args(["--concurrency", "8"]).start().await?;
    outbox.publish_all(vec![Basic(Script::new("hangs").then(wait_at("never"))); 200]).await?;
    outbox.journal().wait_for_runs("basic", 8).await?;

    outbox.publish(Once(Script::new("returns"))).await?;
    outbox.journal().wait_for(Phase::Succeeded, "once", "returns").await?;
    outbox.publish_all(vec![Once(Script::new("waits").then(wait_at("go"))); 4]).await?;
    outbox.journal().wait_for_runs("once", 1 + 4).await?;
    assert_eq!(outbox.journal().runs("basic")?.len(), 8);
    Ok(())
}

async fn a_large_payload_starts_while_others_fill_the_memory_for_them(
    outbox: &Outbox,
) -> Result<()> {
    let of_size =
        |bytes| Script::new("a").then(wait_at("never")).then(Step::Fail("x".repeat(bytes)));
    let _worker = worker(outbox).start().await?;
    // Four of these are all that one handler may hold, and two handlers that hold all there is.
    for _ in 0..5 {
        outbox.publish(Basic(of_size(8_300_000))).await?;
        outbox.publish(Patient(of_size(8_300_000))).await?;
    }
    outbox.journal().wait_for_runs("basic", 4).await?;
    outbox.journal().wait_for_runs("patient", 4).await?;
    outbox.publish(Plain(of_size(30_000_000 / 4))).await?;
    outbox.publish(Plain(of_size(30_000_000 / 4))).await?;
    outbox.publish(Once(of_size(4_000_000))).await?;
    outbox.journal().wait_for_runs("once", 1).await?;
    assert_eq!(outbox.journal().runs("basic")?.len(), 4);
    Ok(())
}

async fn an_event_that_is_not_utf8_dies_alone(outbox: &Outbox) -> Result<()> {
    let latin1 = outbox
        .database()
        .pick(r"convert_from('\x22636166e922', 'SQL_ASCII')", "CAST(x'22636166e922' AS TEXT)");
    if outbox.database().pick(true, false) {
        // An empty database is as well off in this encoding as if it had been created so.
        let unchecked = "UPDATE pg_database SET encoding = 0 WHERE datname = current_database()";
        outbox.database().execute(unchecked).await?;
        let pool = postgres_pool(outbox)?;
        while let Some(connection) = pool.try_acquire() {
            connection.close().await?;
        }
    }
    outbox.database().migrate().await?;
    outbox.publish(Basic(Script::new("café"))).await?;
    let insert = format!(
        "INSERT INTO outbox_events (event_type, payload) VALUES ('fixture.basic', {latin1})"
    );
    outbox.database().execute(&insert).await?;
    outbox.publish(Once(Script::new("after"))).await?;
    worker(outbox).drain().await?;

    assert_eq!(outbox.journal().successes("basic")?, ["café"]);
    assert_eq!(outbox.journal().successes("once")?, ["after"]);
    let dead = outbox.only_dead_job().await?;
    assert!(dead.error.contains("not UTF-8"), "{}", dead.error);
    outbox.cli(["event", "show", &dead.event_id]).run().await.map(drop)
}

async fn a_handler_that_keeps_sqlites_write_lock_is_named(outbox: &Outbox) -> Result<()> {
    let (_worker, site) = monitored(worker(outbox)).await?;
    crate::load::create_ledger(outbox).await?;
    outbox.publish(SqliteTx(Script::new("a").then(wait_at("go")))).await?;
    wait_for_page(&site, "readyz", "with_tx has held the write lock").await?;
    wait_for_problem(outbox, "with_tx has held the write lock").await?;
    outbox.journal().open_gate("go")?;
    wait_for_page(&site, "readyz", "ok\n").await
}
