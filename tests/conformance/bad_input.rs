//! Bad input gets a one-line cause, with no backtrace and no password.

use std::net::TcpListener;

use outbox_tests::Command;
use url::Url;

use crate::support::*;

cases![
    an_unreachable_database_ends_the_process_at_start_up: postgres_only slow,
    a_missing_database_url_is_an_error,
    a_malformed_url_is_an_error,
    a_database_that_does_not_exist_is_an_error,
    a_bad_setting_is_named,
    passwords_reach_neither_logs_nor_help: postgres_only dispatch slow,
];

const PASSWORD: &str = "s3cret-hunter2";

async fn assert_refused(command: Command<'_>, cause: &[&str]) -> Result<()> {
    let refusal = command.env("RUST_BACKTRACE", "1").refusal().await?;
    assert_eq!(refusal.lines().count(), 1, "not one line: {refusal}");
    assert!(!refusal.contains(PASSWORD), "a password in {refusal}");
    assert_mentions(&refusal, cause);
    Ok(())
}

async fn an_unreachable_database_ends_the_process_at_start_up(outbox: &Outbox) -> Result<()> {
    // A port of our own that never answers.
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let address = silent.local_addr()?.to_string();
    let url = format!("postgres://app:{PASSWORD}@{address}/shop");
    assert_refused(outbox.worker(WORKER).env("DATABASE_URL", url), &[&address]).await
}

async fn a_missing_database_url_is_an_error(outbox: &Outbox) -> Result<()> {
    for command in [outbox.worker(WORKER), outbox.cli(["status"]), outbox.cli(["migrate"])] {
        assert_refused(command.without_env("DATABASE_URL"), &["DATABASE_URL"]).await?;
    }
    assert_refused(outbox.worker(WORKER).env("DATABASE_URL", ""), &["DATABASE_URL"]).await
}

async fn a_malformed_url_is_an_error(outbox: &Outbox) -> Result<()> {
    for url in [
        format!("mysql://app:{PASSWORD}@127.0.0.1:port/shop"),
        format!("postgres://app:{PASSWORD}@127.0.0.1:port/shop"),
        format!("user=app password={PASSWORD}"),
    ] {
        assert_refused(outbox.worker(WORKER).args(["--database-url", &url]), &["URL"]).await?;
    }
    let url = format!("redis://:{PASSWORD}@127.0.0.1:port");
    assert_refused(outbox.worker(WORKER).args(["--redis-url", &url]), &["Redis"]).await
}

async fn a_database_that_does_not_exist_is_an_error(outbox: &Outbox) -> Result<()> {
    let mut url = Url::parse(outbox.database().url())?;
    url.set_path(&format!("{}_absent", url.path()));
    assert_refused(outbox.cli(["status"]).env("DATABASE_URL", url.as_str()), &["_absent"]).await?;
    assert!(!outbox.folder().join("outbox.db_absent").exists(), "`status` made a database");
    Ok(())
}

async fn a_bad_setting_is_named(outbox: &Outbox) -> Result<()> {
    outbox.publish(basic("untouched")).await?;
    for (args, cause) in [
        (["--lease", "soon"], "--lease"),
        (["--lease", "0s"], "lease"),
        (["--retention", "7"], "--retention"),
        (["--concurrency", "0"], "concurrency"),
        (["--concurrency", "many"], "--concurrency"),
        (["--pool-size", "0"], "pool"),
        (["--no-such-flag", "1"], "--no-such-flag"),
    ] {
        assert_refused(outbox.worker(WORKER).args(args), &[cause]).await?;
    }
    assert_refused(outbox.worker(WORKER).env("OUTBOX_LEASE", "soon"), &["soon"]).await?;
    let retire = outbox.cli(["handlers", "retire", "unheard.of", "--keep-jobs"]);
    assert_refused(retire, &["unheard.of"]).await?;
    assert_eq!(event_statuses(outbox).await?, ["pending"]);
    Ok(())
}

async fn passwords_reach_neither_logs_nor_help(outbox: &Outbox) -> Result<()> {
    let mut url = Url::parse(outbox.database().url())?;
    if url.password().is_none() {
        url.set_password(Some(PASSWORD)).ok().context("the URL cannot hold a password")?;
    }
    let password = url.password().unwrap_or_default();
    // The default of some servers, which is also a word that logs may use.
    let leaked = if password == "postgres" { ":postgres@" } else { password };

    outbox.publish(basic("a")).await?;
    for args in ["--until-idle", "--help"] {
        let worker = outbox.worker(WORKER).env("DATABASE_URL", url.as_str());
        let output = worker.env("RUST_LOG", "debug").args([args]).run().await?;
        assert!(!(output.stdout + &output.stderr).contains(leaked), "`run {args}` shows it");
    }
    Ok(())
}
