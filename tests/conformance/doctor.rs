//! `doctor`: each finding, its remedy, and the exit code.

use outbox_rig::Redis;
use outbox_tests::Command;
use serde_json::Value;

use crate::support::*;

cases![
    a_working_outbox_is_healthy: dispatch,
    a_database_that_cannot_be_opened_is_a_problem: sqlite_only slow,
    a_missing_schema_is_a_problem: unmigrated postgres_only slow,
    waiting_work_without_a_relay_or_a_worker_is_a_problem: dispatch slow,
    a_missing_handler_is_a_problem: slow,
    a_blocked_key_names_the_command_that_frees_it: slow,
    an_old_transaction_is_named: postgres_only slow,
    redis_is_checked: own_redis,
];

/// The report, whose verdict the exit code must match.
pub async fn examine(doctor: Command<'_>) -> Result<Value> {
    let output = doctor.args(["--json"]).output().await?;
    let report: Value = serde_json::from_str(&output.stdout)?;
    assert_eq!(output.status.code(), Some(if report["healthy"] == true { 0 } else { 3 }));
    Ok(report)
}

/// The texts and remedies of one check's findings at one level.
pub fn said(report: &Value, check: &str, level: &str) -> String {
    let findings = report["findings"].as_array().into_iter().flatten();
    let chosen = findings.filter(|finding| finding["check"] == check && finding["level"] == level);
    chosen.map(|finding| format!("{} {}\n", finding["text"], finding["remedy"])).collect()
}

async fn a_working_outbox_is_healthy(outbox: &Outbox) -> Result<()> {
    let _worker = outbox.worker(WORKER).start().await?;
    let report = examine(outbox.cli(["doctor"])).await?;
    assert_eq!(report["healthy"], true, "{report}");
    for check in ["schema", "relay", "handlers", "keys", "dead"] {
        assert_ne!(said(&report, check, "ok"), "", "{check} in {report}");
    }
    assert_mentions(&said(&report, "queues", "warning"), &["queue mail", "0 jobs"]);
    Ok(())
}

async fn a_database_that_cannot_be_opened_is_a_problem(outbox: &Outbox) -> Result<()> {
    let report = examine(outbox.cli(["doctor"]).env("DATABASE_URL", "sqlite://absent.db")).await?;
    assert_mentions(&said(&report, "database", "problem"), &["absent.db", "DATABASE_URL"]);
    assert!(!outbox.folder().join("absent.db").exists());
    Ok(())
}

async fn a_missing_schema_is_a_problem(outbox: &Outbox) -> Result<()> {
    let report = examine(outbox.cli(["doctor"])).await?;
    assert_mentions(&said(&report, "schema", "problem"), &["migrate"]);
    Ok(())
}

async fn waiting_work_without_a_relay_or_a_worker_is_a_problem(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    outbox.publish(Mail(Script::new("a"))).await?;
    let report = examine(outbox.cli(["doctor"])).await?;
    assert_mentions(&said(&report, "relay", "problem"), &["no relay", "outbox-worker relay"]);

    outbox.worker(WORKER).drain().await?;
    let report = examine(outbox.cli(["doctor"])).await?;
    assert_mentions(&said(&report, "queues", "problem"), &["1 job waiting", "run --queue mail"]);
    assert_eq!(report["healthy"], false);
    Ok(())
}

async fn a_missing_handler_is_a_problem(outbox: &Outbox) -> Result<()> {
    outbox.worker(WORKER).drain().await?;
    outbox.publish(Removed(Script::new("a"))).await?;
    let _next = outbox.worker(NEXT).args(["--missing-grace", "100ms"]).start().await?;
    outbox.settled().await?;
    let report = examine(outbox.cli(["doctor"])).await?;
    assert_mentions(&said(&report, "handlers", "problem"), &["aliases", "handlers retire removed"]);
    assert_mentions(&said(&report, "dead", "warning"), &["1 dead job", "dead list"]);
    Ok(())
}

async fn a_blocked_key_names_the_command_that_frees_it(outbox: &Outbox) -> Result<()> {
    let first = Script::new("a").then(give_up()).only_in("ordered");
    let scripts = [first, Script::new("b"), Script::new("c")];
    outbox.publish_all(scripts.map(|script| keyed("account-7", script))).await?;
    outbox.worker(WORKER).drain().await?;

    let remedy = format!("dead retry {}", outbox.only_dead_job().await?.job_id);
    let report = examine(outbox.cli(["doctor"])).await?;
    assert_mentions(&said(&report, "keys", "problem"), &["2 jobs of key account-7", &remedy]);
    assert_mentions(&outbox.cli(["doctor"]).output().await?.stdout, &["PROBLEM", &remedy]);
    Ok(())
}

async fn an_old_transaction_is_named(outbox: &Outbox) -> Result<()> {
    let open = outbox.database().begin().await?;
    assert_eq!(said(&examine(outbox.cli(["doctor"])).await?, "transactions", "warning"), "");
    let report = examine(outbox.cli(["doctor", "--old-transaction", "1ms"])).await?;
    assert_mentions(&said(&report, "transactions", "warning"), &["pg_terminate_backend("]);
    Ok(open.rollback().await?)
}

async fn redis_is_checked(outbox: &Outbox) -> Result<()> {
    let mut redis = Redis::start().await?;
    let url = redis.url();
    let doctor = || examine(outbox.cli(["doctor"]).env("REDIS_URL", &url));
    assert_mentions(&said(&doctor().await?, "redis", "ok"), &["takes offers"]);

    redis.command(&["CONFIG", "SET", "maxmemory", "100mb"]).await?;
    redis.command(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]).await?;
    assert_mentions(&said(&doctor().await?, "redis", "warning"), &["allkeys-lru", "noeviction"]);
    redis.kill().await?;
    assert_mentions(&said(&doctor().await?, "redis", "problem"), &["REDIS_URL"]);
    Ok(())
}
