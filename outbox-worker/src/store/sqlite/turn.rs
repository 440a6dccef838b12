//! Fair turns at SQLite's write lock, which SQLite itself gives to whoever happens to ask when it is free.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outbox_core::__private::is_sqlite_busy;
use sqlx::{Executor, SqliteConnection};
use tokio::sync::{Mutex, OwnedMutexGuard};

const STINT: Duration = Duration::from_secs(1);
/// Other connections look for the lock every 100 ms.
const PAUSE: Duration = Duration::from_millis(110);

/// The queue of this worker's own writers.
#[derive(Default)]
pub(super) struct Turns(Arc<Mutex<Stint>>);

#[derive(Default)]
struct Stint {
    began: Option<Instant>,
    held: Duration,
}

/// The write lock, from `BEGIN IMMEDIATE` on.
pub(super) struct Turn {
    stint: OwnedMutexGuard<Stint>,
    began: Instant,
}

impl Turns {
    pub async fn begin(&self, connection: &mut SqliteConnection) -> sqlx::Result<Turn> {
        let mut stint = Arc::clone(&self.0).lock_owned().await;
        if stint.held >= STINT {
            // Without a pause, a backlog would lock the application out past its busy timeout.
            if stint.began.is_some_and(|began| began.elapsed() < stint.held + stint.held / 2) {
                tokio::time::sleep(PAUSE).await;
            }
            *stint = Stint::default();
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
        stint.began.get_or_insert(began);
        Ok(Turn { stint, began })
    }
}

impl Turn {
    pub fn held_for(&self) -> Duration {
        self.began.elapsed()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.stint.held += self.began.elapsed();
    }
}
