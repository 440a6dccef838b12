//! Fair turns at SQLite's write lock, which SQLite itself gives to whoever happens to ask when it is free.
//!
//! A connection that finds the lock taken sleeps, for up to 100 ms, and a worker with a backlog takes
//! it again at once. So a worker has to pause for anyone else to get in. See [`Pace`].

use std::sync::Arc;
use std::time::{Duration, Instant};

use outbox_core::engine_api::is_sqlite_busy;
use sqlx::{Executor, SqliteConnection};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::sleep;

use super::pace::Pace;

/// The queue of this worker's own writers.
#[derive(Default)]
pub(super) struct WriteQueue(Arc<Mutex<Pace>>);

/// The write lock, from `BEGIN IMMEDIATE` on.
pub(super) struct WriteLock {
    pace: OwnedMutexGuard<Pace>,
    asked: Instant,
    began: Instant,
}

impl WriteQueue {
    pub async fn begin(&self, connection: &mut SqliteConnection) -> sqlx::Result<WriteLock> {
        let mut pace = Arc::clone(&self.0).lock_owned().await;
        if let Some(pause) = pace.take_pause(Instant::now()) {
            match watch_others(connection, pause).await {
                Ok(Some(workers)) => pace.others_write(workers, Instant::now()),
                Ok(None) => {}
                // Outside WAL mode a writer keeps readers out too. The wait below covers that.
                Err(error) if is_sqlite_busy(&error) => {}
                Err(error) => return Err(error),
            }
        }
        let asked = Instant::now();
        loop {
            match connection.execute("BEGIN IMMEDIATE").await {
                Ok(_) => break,
                Err(error) if is_sqlite_busy(&error) => sleep(Duration::from_millis(1)).await,
                Err(error) => return Err(error),
            }
        }
        Ok(WriteLock { pace, asked, began: Instant::now() })
    }
}

/// Pauses, and returns the number of workers if anyone committed meanwhile. It was not this worker,
/// whose writers all wait in the queue.
async fn watch_others(
    connection: &mut SqliteConnection,
    pause: Duration,
) -> sqlx::Result<Option<u32>> {
    let version = || sqlx::query_scalar::<_, i64>("PRAGMA data_version");
    let before = version().fetch_one(&mut *connection).await?;
    sleep(pause).await;
    if version().fetch_one(&mut *connection).await? == before {
        return Ok(None);
    }
    sqlx::query_scalar("SELECT count(*) FROM outbox_workers").fetch_one(connection).await.map(Some)
}

impl WriteLock {
    pub fn held_for(&self) -> Duration {
        self.began.elapsed()
    }
}

impl Drop for WriteLock {
    fn drop(&mut self) {
        self.pace.released(self.asked, self.began, Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use sqlx::Connection;

    use super::*;

    #[tokio::test]
    async fn a_pause_notices_only_the_commits_of_others() -> Result<(), Box<dyn std::error::Error>>
    {
        let folder = tempfile::tempdir()?;
        let url = format!("sqlite://{}?mode=rwc", folder.path().join("db").display());
        let mut ours = SqliteConnection::connect(&url).await?;
        let tables = "PRAGMA journal_mode = WAL; CREATE TABLE orders (n);
                      CREATE TABLE outbox_workers (id); INSERT INTO outbox_workers VALUES (1), (2)";
        ours.execute(tables).await?;
        let mut theirs = SqliteConnection::connect(&url).await?;
        let order = "INSERT INTO orders VALUES (1)";
        theirs.execute(order).await?;
        let pause = Duration::from_millis(10);
        assert_eq!(watch_others(&mut ours, pause).await?, None);

        for _ in 0..1000 {
            let commit = async {
                sleep(pause / 2).await;
                theirs.execute(order).await
            };
            if let (Some(workers), _) =
                tokio::try_join!(watch_others(&mut ours, pause * 5), commit)?
            {
                assert_eq!(workers, 2);
                return Ok(());
            }
        }
        Err("no commit was noticed".into())
    }
}
