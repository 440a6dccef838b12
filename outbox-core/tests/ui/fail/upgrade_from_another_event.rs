#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
struct PlacedV1;

#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.made", version = 2, upgrade_from = PlacedV1)]
struct Placed;

impl From<PlacedV1> for Placed {
    fn from(_: PlacedV1) -> Self {
        Self
    }
}

fn main() {}
