#[derive(outbox_core::DomainEvent)]
#[domain_event(name = "order.placed")]
struct OrderPlaced;

fn main() {}
