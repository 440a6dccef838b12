//! How far a source is behind.

use std::fmt;

use futures_util::future::BoxFuture;

use super::BoxError;

/// Asks another system how many messages wait for a [`Source`](super::Source).
///
/// It is apart from its source, so that it can be asked while that waits or stores.
pub struct LagProbe(Box<dyn FnMut() -> BoxFuture<'static, Result<u64, BoxError>> + Send>);

impl LagProbe {
    /// The worker calls `ask` every few seconds, and gives it ten. While it fails, the worker is not ready.
    pub fn new<Asking>(mut ask: impl FnMut() -> Asking + Send + 'static) -> Self
    where
        Asking: Future<Output = Result<u64, BoxError>> + Send + 'static,
    {
        Self(Box::new(move || Box::pin(ask())))
    }

    pub(crate) fn ask(&mut self) -> BoxFuture<'static, Result<u64, BoxError>> {
        self.0()
    }
}

impl fmt::Debug for LagProbe {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LagProbe").finish_non_exhaustive()
    }
}
