use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Connection};

/// The application's database.
pub type Db = sqlx::Postgres;

pub const WRONG_SCHEME: &str =
    "this build takes a postgres:// URL; for SQLite, build without `--features postgres`";
pub const SERIAL_KEY: &str = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY";
/// Two `CREATE TABLE IF NOT EXISTS` at once can collide.
pub const BEGIN_ALONE: &str = "BEGIN; SELECT pg_advisory_xact_lock(hashtext('expense-tracker'))";

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

pub async fn connect(url: &str) -> anyhow::Result<crate::Pool> {
    let options: PgConnectOptions = url.parse()?;
    // A pool would retry a refused connection, and then report only that it timed out.
    let probe = async { options.connect().await?.close().await };
    tokio::time::timeout(CONNECT_DEADLINE, probe).await??;
    Ok(PgPoolOptions::new().acquire_timeout(CONNECT_DEADLINE).connect_lazy_with(options))
}
