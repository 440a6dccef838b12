//! Claims jobs, runs them, and records what became of them.
//!
//! The claimer puts runs on the [`Board`]. Slots, which are tasks on the handlers' runtime, take jobs
//! from its lanes and report back to its ledger. The settler writes the ledger to the database.

mod board;
mod call;
mod claimer;
mod fate;
#[cfg(feature = "testing")]
mod inline;
mod intake;
mod lane;
mod ledger;
mod payloads;
mod reconciler;
mod settler;
mod slot;
#[cfg(all(test, feature = "postgres", feature = "sqlite", feature = "cli"))]
mod state_tests;
mod tally;
#[cfg(feature = "opentelemetry")]
mod trace;
mod watchdog;

pub(super) use board::Board;
pub(super) use claimer::claim;
#[cfg(feature = "testing")]
pub(crate) use inline::{Inline, Setback};
pub(super) use settler::settle;
pub(super) use watchdog::watch_slots;
