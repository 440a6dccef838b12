//! PgBouncer in transaction mode, with the two settings that sqlx needs.

use outbox_tests::Status;
use sqlx::{Connection, Executor, PgConnection, Row};
use url::Url;

use crate::load::{create_ledger, ledger};
use crate::support::*;

cases![
    every case: dispatch slow;
    everything_works_in_transaction_mode: postgres_only unmigrated needs_pgbouncer,
    a_restart_behind_the_pooler_costs_no_attempt: own_postgres postgres_alone,
    nothing_is_left_on_a_pooled_session: postgres_alone unmigrated needs_pgbouncer,
    a_worker_listens_at_a_direct_url_or_not_at_all: postgres_alone needs_pgbouncer,
    without_prepared_statements_a_worker_names_the_setting: postgres_alone needs_pgbouncer,
];

struct PgBouncer {
    url: String,
    _server: outbox_rig::PgBouncer,
}

impl PgBouncer {
    /// `changes` are lines of settings that replace the usual ones.
    async fn start(outbox: &Outbox, changes: &str) -> Result<Self> {
        let url = Url::parse(outbox.database().url())?;
        let server = postgres_pool(outbox)?.connect_options();
        let (host, server_port, user) =
            (server.get_host(), server.get_port(), server.get_username());
        let database = server.get_database().context("the URL names no database")?;
        let password = url.password().map(|word| format!("password={word}")).unwrap_or_default();
        let server =
            format!("host={host} port={server_port} dbname={database} user={user} {password}");
        let server = outbox_rig::PgBouncer::start_with("outbox", &server, changes).await?;
        Ok(Self {
            url: format!("postgres://{user}@127.0.0.1:{}/outbox", server.port()),
            _server: server,
        })
    }
}

async fn everything_works_in_transaction_mode(outbox: &Outbox) -> Result<()> {
    let pgbouncer = PgBouncer::start(outbox, "").await?;
    let start = || worker(outbox).args(SAFE_LEASE).env("DATABASE_URL", &pgbouncer.url).start();
    let (mut first, second) = tokio::try_join!(start(), start())?;
    let mut load = Load::new(outbox).await?;
    outbox.publish(Patient(Script::new("retried").then(fail()).through_attempt(2))).await?;
    load.during(outbox.journal().wait_for_runs("patient", 3)).await?;
    load.all_done_without_repeats().await?;

    // Both have transactions open, and the frozen one's must be found among the shared sessions.
    outbox.database().execute("CREATE UNIQUE INDEX ON ledger (entry)").await?;
    let runs = outbox.journal().runs("tx")?.len();
    load.publish(2 * POOL_SIZE, &[wait_at("go")]).await?;
    outbox.journal().wait_for_runs("tx", runs + POOL_SIZE + 1).await?;
    first.freeze()?;
    outbox.journal().open_gate("go")?;
    load.all_done().await?;

    let status: Status = outbox.cli(["status"]).env("DATABASE_URL", &pgbouncer.url).json().await?;
    assert_eq!(status, outbox.status().await?);
    let mut troubles = [complaints(&first)?, complaints(&second)?].concat();
    let was_slow =
        |line: &str| line.contains("did not answer") || line.contains("statement timeout");
    troubles.retain(|line| line.contains("failed; trying") && !was_slow(line));
    assert_eq!(troubles, [""; 0]);
    Ok(())
}

async fn nothing_is_left_on_a_pooled_session(outbox: &Outbox) -> Result<()> {
    set_default(outbox, "default_transaction_isolation = serializable").await?;
    let pgbouncer = PgBouncer::start(outbox, "default_pool_size = 1").await?;
    let mut client = PgConnection::connect(&pgbouncer.url).await?;
    let state =
        "SELECT ARRAY(SELECT name || '=' || setting FROM pg_settings WHERE source = 'session'
                              AND name NOT LIKE 'transaction%'
                              UNION ALL SELECT pg_listening_channels()
                              UNION ALL SELECT objid::text FROM pg_locks
                                        WHERE locktype = 'advisory' AND pid = pg_backend_pid()
                              UNION ALL SELECT current_setting('transaction_isolation'))";
    let before: Vec<String> = client.fetch_one(state).await?.try_get(0)?;
    assert!(before.contains(&"serializable".into()));

    outbox.cli(["migrate"]).env("DATABASE_URL", &pgbouncer.url).run().await?;
    outbox.publish(Keyed { key: "key".into(), script: Script::new("a") }).await?;
    let drained = outbox.worker(WORKER).env("DATABASE_URL", &pgbouncer.url).drain().await?;
    assert!(drained.stderr.contains("--listen-url"), "{}", drained.stderr);
    outbox.cli(["status"]).env("DATABASE_URL", &pgbouncer.url).run().await?;
    assert_eq!(outbox.journal().successes("ordered")?, ["a"]);
    assert_eq!(client.fetch_one(state).await?.try_get::<Vec<String>, _>(0)?, before);
    Ok(())
}

async fn a_worker_listens_at_a_direct_url_or_not_at_all(outbox: &Outbox) -> Result<()> {
    let pgbouncer = PgBouncer::start(outbox, "").await?;
    let pooled = || worker(outbox).env("DATABASE_URL", &pgbouncer.url);
    let refusal = pooled().args(["--listen-url", &pgbouncer.url]).refusal().await?;
    assert!(refusal.contains("pooler"), "{refusal}");

    let listeners = "pg_stat_activity WHERE datname = current_database()
                     AND (query LIKE 'LISTEN%' OR query = 'SELECT')";
    let deaf = worker(outbox).args(["--no-listen"]).start().await?;
    outbox.publish(Basic(Script::new("polled"))).await?;
    outbox.settled().await?;
    assert_eq!(outbox.database().count(listeners).await?, 0);
    deaf.stop().await?;

    let direct = pooled().args(["--listen-url", outbox.database().url()]);
    let mut listening = direct.env("RUST_LOG", "info,outbox_engine::wakeup=debug").start().await?;
    wait_for_rows(outbox, 1, listeners).await?;
    outbox.publish(Basic(Script::new("heard"))).await?;
    listening.wait_for_log("woken by a notification").await
}

async fn without_prepared_statements_a_worker_names_the_setting(outbox: &Outbox) -> Result<()> {
    for round_robin in [0, 1] {
        let changes = format!("max_prepared_statements = 0\nserver_round_robin = {round_robin}");
        let pgbouncer = PgBouncer::start(outbox, &changes).await?;
        let refusal = worker(outbox).env("DATABASE_URL", &pgbouncer.url).refusal().await?;
        assert!(refusal.contains("max_prepared_statements"), "{refusal}");
    }
    Ok(())
}

async fn a_restart_behind_the_pooler_costs_no_attempt(outbox: &Outbox) -> Result<()> {
    let pgbouncer = PgBouncer::start(outbox, "").await?;
    // With so long a lease, no renewal comes to see the server away.
    let patient = worker(outbox).env("DATABASE_URL", &pgbouncer.url).env("OUTBOX_LEASE", "5m");
    let _worker = patient.start().await?;
    create_ledger(outbox).await?;
    outbox.publish(PostgresTx(Script::new("cut off").then(wait_at("go")))).await?;
    outbox.journal().wait_for_runs("tx", 1).await?;
    let mut postgres = outbox.own_postgres().await?;
    postgres.crash().await?;
    postgres.resume().await?;
    outbox.publish(Basic(Script::new("afterwards"))).await?;
    outbox.journal().wait_for(Phase::Succeeded, "basic", "afterwards").await?;

    outbox.journal().open_gate("go")?;
    outbox.settled().await?;
    assert_eq!(ledger(outbox).await?, ["cut off #1"]);
    Ok(())
}
