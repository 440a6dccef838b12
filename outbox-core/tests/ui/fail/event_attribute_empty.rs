#[derive(outbox_core::DomainEvent)]
#[domain_event]
struct OrderPlaced;

fn main() {}
