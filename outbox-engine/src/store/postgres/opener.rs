//! A connection goes on opening when its caller's deadline has passed. Otherwise a server that is slow to
//! connect would never be reached, and each new try would slow it further.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use crate::store::connections::{IdleConnections, InUse};
use crate::store::error::{Result, within};

/// The most that it then gets. The pool's `acquire_timeout` holds too.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Opener {
    /// Held while one is late. One is enough for progress, and more would pile up at a silent server.
    late: Arc<Mutex<()>>,
    /// How many have opened in time.
    punctual: Arc<AtomicU64>,
}

impl Opener {
    /// If this call is dropped, the connection may still join the `idle` ones.
    pub async fn open<C: Send + 'static>(
        &self,
        idle: &IdleConnections<C>,
        connecting: impl Future<Output = Result<C>> + Send + 'static,
    ) -> Result<InUse<C>> {
        let punctual_before = self.punctual.load(Ordering::Relaxed);
        let mut opening = Opening { opener: self, idle, punctual_before, unfinished: None };
        let connected = opening.unfinished.insert(Box::pin(connecting)).await;
        opening.unfinished = None;
        let connection = connected?;
        self.punctual.fetch_add(1, Ordering::Relaxed);
        Ok(idle.adopt(connection))
    }
}

struct Opening<'a, C: Send + 'static> {
    opener: &'a Opener,
    idle: &'a IdleConnections<C>,
    punctual_before: u64,
    unfinished: Option<BoxFuture<'static, Result<C>>>,
}

impl<C: Send + 'static> Drop for Opening<'_, C> {
    fn drop(&mut self) {
        let Some(connecting) = self.unfinished.take().filter(|_| !std::thread::panicking()) else {
            return;
        };
        let Ok(late) = Arc::clone(&self.opener.late).try_lock_owned() else { return };
        let Ok(runtime) = Handle::try_current() else { return };
        let (idle, punctual) = (self.idle.clone(), Arc::clone(&self.opener.punctual));
        let punctual_before = self.punctual_before;
        runtime.spawn(async move {
            match within(GRACE, connecting).await {
                // It is not needed, and after a failover it may lead to the old server.
                Ok(_) if punctual.load(Ordering::Relaxed) != punctual_before => {}
                Ok(connection) => idle.adopt(connection).release(),
                Err(error) => tracing::debug!(%error, "a connection that was late did not open"),
            }
            drop(late);
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    /// Starts to open a connection, and gives up. It opens when it is sent one.
    fn give_up(opener: &Opener, idle: &IdleConnections<u8>) -> oneshot::Sender<u8> {
        let (server, connection) = oneshot::channel();
        assert!(
            opener.open(idle, async { Ok(connection.await.unwrap()) }).now_or_never().is_none()
        );
        server
    }

    #[tokio::test]
    async fn one_late_connection_is_kept() {
        let (opener, idle) = Default::default();
        let (first, second) = (give_up(&opener, &idle), give_up(&opener, &idle));
        assert!(second.is_closed());
        first.send(1).unwrap();
        drop(opener.late.lock().await);
        assert_eq!(idle.take().as_deref(), Some(&1));
    }

    #[tokio::test]
    async fn it_is_closed_if_another_has_opened_meanwhile() {
        let (opener, idle) = Default::default();
        let late = give_up(&opener, &idle);
        opener.open(&idle, async { Ok(2) }).await.unwrap().release();
        late.send(1).unwrap();
        drop(opener.late.lock().await);
        let kept = idle.take();
        assert_eq!((kept.as_deref(), idle.take().as_deref()), (Some(&2), None));
    }
}
