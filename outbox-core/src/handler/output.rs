//! What a handler may return.

use std::pin::Pin;

use super::{HandlerError, HandlerResult};

#[doc(hidden)]
pub type HandlerFuture<'a> = Pin<Box<dyn Future<Output = HandlerResult> + Send + 'a>>;

#[diagnostic::on_unimplemented(
    message = "a handler cannot return `{Self}`",
    label = "not a handler's result",
    note = "return `HandlerResult`, `anyhow::Result<()>`, or `Result<(), E>` for a standard error"
)]
#[doc(hidden)]
pub trait Output {
    fn into_result(self) -> HandlerResult;
}

#[diagnostic::do_not_recommend]
impl Output for () {
    fn into_result(self) -> HandlerResult {
        Ok(())
    }
}

#[diagnostic::do_not_recommend]
impl<E: Into<HandlerError>> Output for Result<(), E> {
    fn into_result(self) -> HandlerResult {
        self.map_err(Into::into)
    }
}

#[doc(hidden)]
pub fn boxed<'a, F>(future: F) -> HandlerFuture<'a>
where
    F: Future<Output: Output> + Send + 'a,
{
    Box::pin(async { future.await.into_result() })
}
