//! A company's own crate, through which its services reach the outbox.

pub use outbox_core as outbox;
