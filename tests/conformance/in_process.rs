//! A worker in the test's own process, for what only the builder can set up.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use outbox_worker::{Admin, Builder, Error, Health, Worker};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::support::*;

/// Of the handlers that are linked into the suite, it has only these.
pub fn builder(outbox: &Outbox, handlers: &[&str]) -> Builder {
    let builder = on_pool!(outbox.database(), pool => Worker::builder(pool.clone()));
    let builder = builder.service("server").handlers(handlers.iter().copied());
    match outbox.redis_url() {
        Some(url) => builder.redis_url(url),
        None => builder,
    }
}

pub fn admin(outbox: &Outbox) -> Admin {
    on_pool!(outbox.database(), pool => Admin::new(pool.clone()))
}

/// A worker that runs until it is stopped or dropped.
pub struct Running {
    pub health: Health,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<(), Error>>,
}

impl Running {
    pub async fn start(builder: Builder) -> Result<Self> {
        let worker = builder.build().await?;
        let (health, (stop, stopped)) = (worker.health(), oneshot::channel());
        Ok(Self { health, stop, task: tokio::spawn(worker.run(async { drop(stopped.await) })) })
    }

    pub async fn stop(self) -> Result<()> {
        drop(self.stop);
        Ok(self.task.await??)
    }
}

/// A value that a test shares with its worker.
#[derive(Default)]
pub struct Shared<T>(Arc<Mutex<T>>);

impl<T> Shared<T> {
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
