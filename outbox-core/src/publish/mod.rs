//! Writing events in the caller's transaction.

pub(crate) mod bullmq;
mod enqueue;
mod error;
mod finite;
mod insert;
mod many;
mod one;
mod options;
mod payload;
mod raw;
mod row;
mod statement;
mod windows;

pub use enqueue::{Enqueue, enqueue};
pub use error::PublishError;
pub use many::{PublishAll, PublishedAll, publish_all};
pub use one::{Publish, Published, publish};
pub(crate) use payload::encode_state;
pub use raw::{PublishRaw, check_raw, publish_raw};
pub use statement::{Statement, StatementBuilder, statement};

type PublishFuture<'c, T> =
    std::pin::Pin<Box<dyn Future<Output = Result<T, PublishError>> + Send + 'c>>;
