//! PgBouncer in transaction mode, with the two settings that sqlx needs.

use std::fs;

use outbox_rig::{Server, free_port, unprivileged};
use outbox_tests::{Signal, Status};
use tempfile::TempDir;
use url::Url;

use crate::support::*;

cases![
    every case: dispatch slow;
    everything_works_in_transaction_mode: postgres_only unmigrated needs_pgbouncer,
];

struct PgBouncer {
    url: String,
    _server: Server,
    _folder: TempDir,
}

impl PgBouncer {
    async fn start(outbox: &Outbox) -> Result<Self> {
        let url = Url::parse(outbox.database().url())?;
        let server = postgres_pool(outbox)?.connect_options();
        let (host, server_port, user) =
            (server.get_host(), server.get_port(), server.get_username());
        let database = server.get_database().context("the URL names no database")?;
        let password = url.password().map(|word| format!("password={word}")).unwrap_or_default();
        let port = free_port()?;
        // Round robin gives a client another server connection for nearly every transaction.
        let settings = format!(
            "[databases]\n\
             outbox = host={host} port={server_port} dbname={database} user={user} {password}\n\
             [pgbouncer]\n\
             listen_addr = 127.0.0.1\n\
             listen_port = {port}\n\
             unix_socket_dir =\n\
             auth_type = any\n\
             server_round_robin = 1\n\
             pool_mode = transaction\n\
             max_prepared_statements = 200\n\
             ignore_startup_parameters = extra_float_digits\n"
        );
        let folder = TempDir::with_prefix_in("outbox-pgbouncer.", "/tmp")?;
        fs::write(folder.path().join("pgbouncer.ini"), settings)?;
        let mut command = unprivileged("pgbouncer", folder.path())?;
        command.arg("pgbouncer.ini");
        let log = folder.path().join("log");
        Ok(Self {
            url: format!("postgres://{user}@127.0.0.1:{port}/outbox"),
            _server: Server::start(command, log, "process up", Signal::KILL).await?,
            _folder: folder,
        })
    }
}

async fn everything_works_in_transaction_mode(outbox: &Outbox) -> Result<()> {
    let pgbouncer = PgBouncer::start(outbox).await?;
    let start = || worker(outbox).env("DATABASE_URL", &pgbouncer.url).start();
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
    troubles.retain(|line| line.contains("failed; trying") && !line.contains("did not answer"));
    assert_eq!(troubles, [""; 0]);
    Ok(())
}
