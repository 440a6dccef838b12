#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
struct PlacedV1;

#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed", version = 2, upgrade_from = PlacedV1)]
struct Placed;

fn main() {}
