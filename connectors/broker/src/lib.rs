//! What the Kafka, NATS and RabbitMQ connectors of domain-outbox share: routes, their TOML form, and
//! how an event is written as a CloudEvent and read back.
//!
//! It is for those connectors, which are pinned to it. All but [`Inbound`] may change in any release.

mod cloud_event;
mod connector;
mod file;
mod routes;

pub use routes::Inbound;
#[doc(hidden)]
pub use {
    cloud_event::{Binding, CONTENT_TYPE, Delivery},
    connector::{Attachments, Connector, Risk, within},
    file::{Addresses, ReceiveTable, SendTable, parse_toml},
    routes::{Routes, check_name},
};
