//! The scheduler's promises, on a clock that the tests move.

mod leases;
mod neighbours;
mod rates;
mod simulation;
mod slots;
mod suspects;
mod tenants;
