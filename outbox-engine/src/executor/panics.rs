//! Turning a panic in the user's code into an error.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

/// The error has the panic's message.
pub fn catch_panic<T>(
    users_code: impl Future<Output = T>,
) -> impl Future<Output = Result<T, String>> {
    let caught = AssertUnwindSafe(users_code).catch_unwind();
    caught.map(|result| result.map_err(|panic| format!("panicked: {}", message(&*panic))))
}

fn message(panic: &(dyn Any + Send)) -> &str {
    let formatted = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(formatted).unwrap_or("(no message)")
}
