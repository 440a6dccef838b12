#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed", version = 0)]
struct Placed;

fn main() {}
