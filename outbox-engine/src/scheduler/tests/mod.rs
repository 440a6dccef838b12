//! The scheduler's promises, on a clock that the tests move.

mod direct_claims;
mod leases;
mod neighbours;
mod rates;
mod recent_payloads;
mod simulation;
mod slots;
mod suspects;
mod tenants;
