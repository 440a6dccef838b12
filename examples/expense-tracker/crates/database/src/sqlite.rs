use std::time::Duration;

use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};

/// The application's database.
pub type Db = sqlx::Sqlite;

pub const WRONG_SCHEME: &str =
    "this build takes a sqlite:// URL; for Postgres, build with `--features postgres`";
pub const SERIAL_KEY: &str = "INTEGER PRIMARY KEY AUTOINCREMENT";
/// A transaction that takes the write lock later fails, rather than waits, if another has it.
pub const BEGIN_ALONE: &str = "BEGIN IMMEDIATE";

pub async fn connect(url: &str) -> sqlx::Result<crate::Pool> {
    let options: SqliteConnectOptions = url.parse()?;
    let options = options.create_if_missing(true).busy_timeout(Duration::from_secs(20));
    // SQLite has one writer. Requests queue fairly for a connection; for the lock they would poll.
    SqlitePoolOptions::new().max_connections(1).connect_with(options).await
}
