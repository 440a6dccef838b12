//! A connection goes on opening when its caller's deadline has passed. Otherwise a server that is slow to
//! connect would never be reached, and each new try would slow it further.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use crate::store::connections::{IdleConnections, InUse};
use crate::store::error::{Result, within};

/// How much longer it then gets.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Opener {
    /// Held while one is late. One is enough for progress, and more would pile up at a silent server.
    late: Arc<Mutex<()>>,
}

impl Opener {
    /// If this call is dropped, the connection may still join the `idle` ones.
    pub async fn open<C: Send + 'static>(
        &self,
        idle: &IdleConnections<C>,
        connecting: impl Future<Output = Result<C>> + Send + 'static,
    ) -> Result<InUse<C>> {
        let mut opening = Opening { opener: self, idle, unfinished: None };
        let connected = opening.unfinished.insert(Box::pin(connecting)).await;
        opening.unfinished = None;
        Ok(idle.adopt(connected?))
    }
}

struct Opening<'a, C: Send + 'static> {
    opener: &'a Opener,
    idle: &'a IdleConnections<C>,
    unfinished: Option<BoxFuture<'static, Result<C>>>,
}

impl<C: Send + 'static> Drop for Opening<'_, C> {
    fn drop(&mut self) {
        let Some(connecting) = self.unfinished.take().filter(|_| !std::thread::panicking()) else {
            return;
        };
        let Ok(late) = Arc::clone(&self.opener.late).try_lock_owned() else { return };
        let Ok(runtime) = Handle::try_current() else { return };
        let idle = self.idle.clone();
        runtime.spawn(async move {
            match within(GRACE, connecting).await {
                Ok(connection) => idle.adopt(connection).release(),
                Err(error) => tracing::debug!(%error, "a connection that was late did not open"),
            }
            drop(late);
        });
    }
}
