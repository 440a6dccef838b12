//! Each worker's protocol is shown, and one that the schema no longer serves is refused.

use crate::support::*;

cases![
    every case: dispatch;
    status_and_doctor_show_the_protocols: unmigrated,
    the_oldest_protocol_stays_without_a_feature_that_needs_more: unmigrated,
    a_worker_that_is_too_old_exits_at_its_start,
    a_worker_that_is_too_old_exits_at_its_next_renewal,
    a_later_schema_that_still_serves_the_protocol_is_accepted,
    the_schema_itself_refuses_the_last_release: unmigrated,
    a_tenant_is_not_paused_beside_the_last_release: unmigrated,
];

/// A migration of some later release, which serves no protocol but its own.
const BREAKING_MIGRATION: &str = "INSERT INTO outbox_migrations (version) VALUES (99)";

async fn status_and_doctor_show_the_protocols(outbox: &Outbox) -> Result<()> {
    let old = old_worker(outbox).start().await?;
    let new = outbox.worker(NEW_WORKER).start().await?;
    let status = status(outbox).await?;
    assert_eq!(element(&status["workers"], "pid", old.pid())?["protocol"], 1);
    assert_eq!(element(&status["workers"], "pid", new.pid())?["protocol"], 2);
    assert_eq!(status["schema"], json!({"version": 2, "oldest_protocol": 1}));
    assert_mentions(&doctor(outbox).await?, "protocol");
    Ok(())
}

async fn the_oldest_protocol_stays_without_a_feature_that_needs_more(
    outbox: &Outbox,
) -> Result<()> {
    install_format_1(outbox).await?;
    outbox.publish(basic("new")).await?;
    outbox.worker(NEW_WORKER).drain().await?;
    assert_eq!(status(outbox).await?["schema"]["oldest_protocol"], 1);

    outbox.publish(basic("old")).await?;
    old_worker(outbox).drain().await?;
    assert_eq!(outbox.journal().labels("basic")?, ["new", "old"]);
    Ok(())
}

async fn a_worker_that_is_too_old_exits_at_its_start(outbox: &Outbox) -> Result<()> {
    outbox.publish(basic("a")).await?;
    outbox.database().execute(BREAKING_MIGRATION).await?;
    let before = table_contents(outbox).await?;
    for program in [outbox.worker(NEW_WORKER), outbox.cli(["relay"])] {
        let output = program.output().await?;
        assert_eq!(output.status.code(), Some(1));
        assert_mentions(&output.refusal()?, "too old");
    }
    assert_eq!(table_contents(outbox).await?, before);
    Ok(())
}

async fn a_worker_that_is_too_old_exits_at_its_next_renewal(outbox: &Outbox) -> Result<()> {
    let worker = outbox.worker(NEW_WORKER).args(["--lease", "2s"]).start().await?;
    outbox.database().execute(BREAKING_MIGRATION).await?;
    let output = worker.wait().await?;
    assert_eq!(output.status.code(), Some(1));
    assert_mentions(&output.refusal()?, "too old");
    Ok(())
}

async fn a_later_schema_that_still_serves_the_protocol_is_accepted(outbox: &Outbox) -> Result<()> {
    let compatible = "INSERT INTO outbox_migrations (version, oldest_protocol) VALUES (99, 2)";
    outbox.database().execute(compatible).await?;
    outbox.publish(basic("a")).await?;
    outbox.worker(NEW_WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, ["a"]);
    assert_eq!(status(outbox).await?["schema"], json!({"version": 99, "oldest_protocol": 2}));
    Ok(())
}

async fn the_schema_itself_refuses_the_last_release(outbox: &Outbox) -> Result<()> {
    install_and_migrate(outbox).await?;
    outbox.database().execute(BREAKING_MIGRATION).await?;
    assert_old_programs_are_refused(outbox).await
}

async fn a_tenant_is_not_paused_beside_the_last_release(outbox: &Outbox) -> Result<()> {
    install_and_migrate(outbox).await?;
    outbox.cli(["pause", "--tenant", "a"]).run().await?;
    let old = old_worker(outbox).start().await?;
    let cause = format!("process {}, is of an older release", old.pid());
    assert_mentions(&doctor(outbox).await?, &cause);
    assert_mentions(&outbox.cli(["pause", "--tenant", "b"]).refusal().await?, &cause);
    outbox.cli(["resume", "--tenant", "a"]).run().await?;
    assert_eq!(status(outbox).await?["paused_tenants"], json!([]));
    Ok(())
}
