//! What the chaos run's driver and its workers share. `scripts/chaos` runs it.

pub mod checker;
pub mod database;
pub mod events;
pub mod journal;
pub mod orders;
pub mod start_times;
pub mod tenancy;
pub mod windows;
