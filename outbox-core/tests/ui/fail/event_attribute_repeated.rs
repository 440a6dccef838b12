#[derive(outbox_core::DomainEvent)]
#[domain_event("order.placed")]
#[domain_event("order.made")]
struct OrderPlaced;

fn main() {}
