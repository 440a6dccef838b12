//! Uses every macro through a facade. `::outbox_core` does not resolve here, so this crate only
//! compiles if all generated code follows `crate = "…"`.

use serde::Deserialize;
use wrapped_facade::outbox::{
    self, Context, DomainEvent, EventSet, HandlerResult, RawEvent, State, Tick, on_domain_event,
    on_schedule,
};

/// The first version of an event.
#[derive(Deserialize, DomainEvent)]
#[domain_event("order.placed", crate = "wrapped_facade::outbox")]
pub struct PlacedV1(u64);

/// An event with a key and an upgrade.
#[derive(Deserialize, DomainEvent)]
#[domain_event("order.placed", crate = "::wrapped_facade::outbox", version = 2, upgrade_from = PlacedV1)]
pub struct Placed(#[domain_event(key)] u64);

impl From<PlacedV1> for Placed {
    fn from(PlacedV1(order): PlacedV1) -> Self {
        Self(order)
    }
}

/// An event that names the core by a local import.
#[derive(Deserialize, DomainEvent)]
#[domain_event("order.paid", crate = "outbox")]
pub struct Paid;

/// A set of both.
#[derive(EventSet)]
#[event_set(crate = "crate::outbox")]
pub enum Order {
    /// It was placed.
    Placed(Placed),
    /// It was paid.
    Paid(Paid),
}

#[on_domain_event("order.placed", "order.paid", crate = "outbox", rate = "1/s", batch_size = 2)]
async fn index(_: Vec<Order>, _: Context, _: State<u8>) -> HandlerResult {
    Ok(())
}

#[on_domain_event("*", id = "audit", crate = "wrapped_facade::outbox")]
async fn audit(_: RawEvent) {}

#[on_schedule("@daily", crate = "wrapped_facade::outbox")]
async fn nightly(_: Tick) {}

#[cfg(test)]
mod tests {
    use super::outbox::engine_api::{described, registered};

    #[test]
    fn handlers_and_events_are_recorded_under_this_crate() {
        let ids: Vec<_> = registered().iter().map(|handler| handler.id()).collect();
        assert_eq!(ids, ["audit", "wrapped_user.index", "wrapped_user.nightly"]);

        let types: Vec<_> = described().events.iter().map(|(event, _)| event.rust_type).collect();
        assert_eq!(types, ["wrapped_user::Paid", "wrapped_user::PlacedV1", "wrapped_user::Placed"]);
    }
}
