use std::fmt;

use outbox_core::{Database, Middleware};
use outbox_engine::phrases::database_error;
use outbox_engine::worker_api::InlineWorker;
use parking_lot::Mutex;
use sqlx::Pool;

use super::TestOutbox;
use crate::{Builder, Error, ErrorKind, Worker};

/// Sets up a [`TestOutbox`].
#[must_use = "a builder does nothing until `build` is awaited"]
pub struct TestBuilder<DB: Database> {
    pool: Pool<DB>,
    worker: Builder,
    chosen: Option<Vec<String>>,
    seed: Option<u64>,
    in_memory: bool,
}

impl<DB: Database> TestBuilder<DB> {
    pub(super) fn new(pool: Pool<DB>, in_memory: bool) -> Self {
        let worker = Worker::builder(pool.clone()).service("test");
        Self { pool, worker, chosen: None, seed: None, in_memory }
    }

    /// The pool, to make state from.
    pub fn pool(&self) -> &Pool<DB> {
        &self.pool
    }

    /// As [`Builder::state`].
    pub fn state<T: Clone + Send + Sync + 'static>(self, value: T) -> Self {
        Self { worker: self.worker.state(value), ..self }
    }

    /// As [`Builder::middleware`].
    pub fn middleware(self, middleware: impl Middleware) -> Self {
        Self { worker: self.worker.middleware(middleware), ..self }
    }

    /// Runs only the handlers with these ids, and needs only their state. By default, every handler
    /// that is linked into the test.
    pub fn handlers(self, ids: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { chosen: Some(ids.into_iter().map(Into::into).collect()), ..self }
    }

    /// Does what production does on a bad day: delivers every job twice, and shuffles those that have
    /// no order. The same seed gives the same order.
    ///
    /// The first delivery ends as in a crash: its `tx` is rolled back, and all else that it did stays.
    pub fn twice_and_shuffled(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Migrates, and records the handlers.
    ///
    /// # Errors
    ///
    /// As for [`Builder::build`], or a chosen handler does not exist. Having no handlers is fine.
    pub async fn build(self) -> Result<TestOutbox<DB>, Error> {
        let Self { pool, worker, chosen, seed, in_memory } = self;
        let cannot_connect =
            |error| Error::with_source(ErrorKind::Database, database_error(&error), error);
        let anchor = if in_memory {
            Some(pool.acquire().await.map_err(cannot_connect)?.detach())
        } else {
            None
        };
        let worker = InlineWorker::new(worker.config, chosen.as_deref(), seed).await?;
        Ok(TestOutbox { pool, worker, _anchor: Mutex::new(anchor) })
    }
}

impl<DB: Database> fmt::Debug for TestBuilder<DB> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("TestBuilder");
        fields.field("handlers", &self.chosen).field("seed", &self.seed).finish_non_exhaustive()
    }
}
