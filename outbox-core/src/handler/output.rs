//! What a handler may return.

use std::pin::Pin;

use super::{HandlerError, HandlerResult};

/// One running call of a handler.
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

/// `finish` is [`Output::into_result`]. The caller names it, so that a wrong return type and a
/// future that is not `Send` are reported at different places.
#[doc(hidden)]
pub fn boxed<'a, F>(future: F, finish: fn(F::Output) -> HandlerResult) -> HandlerFuture<'a>
where
    F: Future + Send + 'a,
{
    Box::pin(async move { finish(future.await) })
}
