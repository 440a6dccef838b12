//! Connections kept outside sqlx's pool, which pings a returned connection with no deadline and so
//! loses a slot to each one that has gone silent.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::{Connection, Database, Pool};

/// A pool for one connection, with the hooks of `template`, that closes it when it is let go.
pub(super) fn single_use<DB: Database>(
    template: &Pool<DB>,
    options: <DB::Connection as Connection>::Options,
) -> Pool<DB> {
    (template.options().clone())
        .min_connections(0)
        .max_connections(1)
        .idle_timeout(None)
        .max_lifetime(None)
        .after_release(|_, _| Box::pin(async { Ok(false) }))
        .connect_lazy_with(options)
}

/// Connections that finished their last work in good order.
pub(super) struct IdleConnections<C>(Arc<Mutex<Vec<(C, Instant)>>>);

impl<C> Default for IdleConnections<C> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<C> Clone for IdleConnections<C> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<C> IdleConnections<C> {
    pub fn take(&self) -> Option<InUse<C>> {
        let (connection, _) = self.0.lock().pop()?;
        Some(self.adopt(connection))
    }

    pub fn adopt(&self, connection: C) -> InUse<C> {
        InUse { connection, return_to: ReturnTo(Some(self.clone())) }
    }

    /// Closes those that have not been used for this long.
    pub fn close(&self, unused_for: Duration) {
        self.0.lock().retain(|(_, since)| since.elapsed() < unused_for);
    }
}

/// A connection in use. Unless it is released it is closed, so an error or a cancelled call never
/// leaves one behind in an unknown state.
pub(super) struct InUse<C> {
    connection: C,
    return_to: ReturnTo<C>,
}

/// Closes the idle connections when it is dropped. What broke one connection has likely broken them
/// too, and each would cost a deadline to find out.
struct ReturnTo<C>(Option<IdleConnections<C>>);

impl<C> Drop for ReturnTo<C> {
    fn drop(&mut self) {
        self.0.iter().for_each(|idle| idle.close(Duration::ZERO));
    }
}

impl<C> InUse<C> {
    /// It will be closed, but what went wrong says nothing of the other connections.
    #[cfg(feature = "postgres")]
    pub fn close_alone(&mut self) {
        self.return_to.0 = None;
    }

    pub fn release(mut self) {
        if let Some(idle) = self.return_to.0.take() {
            idle.0.lock().push((self.connection, Instant::now()));
        }
    }
}

impl<C> Deref for InUse<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.connection
    }
}

impl<C> DerefMut for InUse<C> {
    fn deref_mut(&mut self) -> &mut C {
        &mut self.connection
    }
}
