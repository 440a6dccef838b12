//! The scheduler's promises, on a clock that the tests move.

mod leases;
mod rates;
mod simulation;
mod slots;
