//! A shop for many tenants. Start reading at [`checkout`].

pub mod checkout;
pub mod client;
pub mod config;
pub mod database;
pub mod events;
mod http;
pub mod orders;
pub mod payments;
pub mod server;
pub mod signature;
pub mod stock;
pub mod story;
mod webhooks;
