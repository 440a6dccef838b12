#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed", version = 2)]
struct Placed;

fn main() {}
