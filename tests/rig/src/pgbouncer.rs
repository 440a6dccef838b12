use std::fs;

use anyhow::Result;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::server::{Server, free_port, unprivileged};

/// PgBouncer in transaction mode, with the two settings that sqlx needs.
#[derive(Debug)]
pub struct PgBouncer {
    port: u16,
    _server: Server,
    _folder: TempDir,
}

impl PgBouncer {
    /// Serves one database. `server` says how to reach it: `host=… port=… dbname=… user=…`.
    pub async fn start(database: &str, server: &str) -> Result<Self> {
        Self::start_with(database, server, "").await
    }

    /// The same, with lines of settings that replace the usual ones.
    pub async fn start_with(database: &str, server: &str, changes: &str) -> Result<Self> {
        let port = free_port()?;
        // Round robin gives a client another server connection for nearly every transaction.
        let settings = format!(
            "[databases]\n\
             {database} = {server}\n\
             [pgbouncer]\n\
             listen_addr = 127.0.0.1\n\
             listen_port = {port}\n\
             unix_socket_dir =\n\
             auth_type = any\n\
             max_client_conn = 500\n\
             default_pool_size = 100\n\
             server_login_retry = 0.2\n\
             server_round_robin = 1\n\
             pool_mode = transaction\n\
             max_prepared_statements = 200\n\
             ignore_startup_parameters = extra_float_digits\n\
             {changes}"
        );
        let folder = TempDir::with_prefix_in("outbox-pgbouncer.", "/tmp")?;
        fs::write(folder.path().join("pgbouncer.ini"), settings)?;
        let mut command = unprivileged("pgbouncer", folder.path())?;
        command.arg("pgbouncer.ini");
        let log = folder.path().join("log");
        let server = Server::start(command, log, "process up", Signal::KILL).await?;
        Ok(Self { port, _server: server, _folder: folder })
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port
    }
}
