//! Connections kept outside sqlx's pool, which pings a returned connection with no deadline and so
//! loses a slot to each one that has gone silent.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::{Connection, Database, Pool};

const IDLE_FOR: Duration = Duration::from_secs(60);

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
pub(super) struct Idle<C>(Arc<Mutex<Vec<(C, Instant)>>>);

impl<C> Default for Idle<C> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<C> Idle<C> {
    pub fn take(&self) -> Option<Held<C>> {
        let (connection, _) = self.0.lock().pop()?;
        Some(self.adopt(connection))
    }

    pub fn adopt(&self, connection: C) -> Held<C> {
        Held { connection, home: Home(Some(Self(Arc::clone(&self.0)))) }
    }

    pub fn close_unused(&self) {
        self.0.lock().retain(|(_, since)| since.elapsed() < IDLE_FOR);
    }

    pub fn close(&self) {
        self.0.lock().clear();
    }
}

/// A connection in use. Unless it is released it is closed, so an error or a cancelled call never
/// leaves one behind in an unknown state.
pub(super) struct Held<C> {
    connection: C,
    home: Home<C>,
}

/// What broke one connection has likely broken the idle ones, and each would cost a deadline to find out.
struct Home<C>(Option<Idle<C>>);

impl<C> Drop for Home<C> {
    fn drop(&mut self) {
        self.0.iter().for_each(Idle::close);
    }
}

impl<C> Held<C> {
    pub fn release(mut self) {
        if let Some(idle) = self.home.0.take() {
            idle.0.lock().push((self.connection, Instant::now()));
        }
    }
}

impl<C> Deref for Held<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.connection
    }
}

impl<C> DerefMut for Held<C> {
    fn deref_mut(&mut self) -> &mut C {
        &mut self.connection
    }
}
