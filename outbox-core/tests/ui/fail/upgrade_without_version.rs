#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed", no_upgrade)]
struct Placed;

fn main() {}
