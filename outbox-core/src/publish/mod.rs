//! Writing events in the caller's transaction.

mod error;
mod finite;
mod insert;
mod many;
mod one;
mod options;
mod payload;
mod row;

pub use error::PublishError;
pub use many::{PublishAll, PublishedAll, publish_all};
pub use one::{Publish, Published, publish};

type PublishFuture<'c, T> =
    std::pin::Pin<Box<dyn Future<Output = Result<T, PublishError>> + Send + 'c>>;
