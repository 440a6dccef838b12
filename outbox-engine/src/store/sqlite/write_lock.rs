//! Fair turns at SQLite's write lock, which SQLite itself gives to whoever happens to ask when it is free.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outbox_core::engine_api::is_sqlite_busy;
use sqlx::{Executor, SqliteConnection};
use tokio::sync::{Mutex, OwnedMutexGuard};

/// After holding the lock this long in all, the worker pauses for other processes.
const MAX_HOLD: Duration = Duration::from_secs(1);
/// Other connections look for the lock every 100 ms.
const PAUSE: Duration = Duration::from_millis(110);

/// The queue of this worker's own writers.
#[derive(Default)]
pub(super) struct WriteQueue(Arc<Mutex<Usage>>);

/// How long the lock has been held since the last pause.
#[derive(Default)]
struct Usage {
    began: Option<Instant>,
    held: Duration,
}

/// The write lock, from `BEGIN IMMEDIATE` on.
pub(super) struct WriteLock {
    usage: OwnedMutexGuard<Usage>,
    began: Instant,
}

impl WriteQueue {
    pub async fn begin(&self, connection: &mut SqliteConnection) -> sqlx::Result<WriteLock> {
        let mut usage = Arc::clone(&self.0).lock_owned().await;
        if usage.held >= MAX_HOLD {
            // Without a pause, a backlog would lock the application out past its busy timeout.
            if usage.began.is_some_and(|began| began.elapsed() < usage.held + usage.held / 2) {
                tokio::time::sleep(PAUSE).await;
            }
            *usage = Usage::default();
        }
        loop {
            match connection.execute("BEGIN IMMEDIATE").await {
                Ok(_) => break,
                Err(error) if is_sqlite_busy(&error) => {
                    tokio::time::sleep(Duration::from_millis(1)).await
                }
                Err(error) => return Err(error),
            }
        }
        let began = Instant::now();
        usage.began.get_or_insert(began);
        Ok(WriteLock { usage, began })
    }
}

impl WriteLock {
    pub fn held_for(&self) -> Duration {
        self.began.elapsed()
    }
}

impl Drop for WriteLock {
    fn drop(&mut self) {
        self.usage.held += self.began.elapsed();
    }
}
