#[derive(outbox_core::DomainEvent)]
struct OrderPlaced;

fn main() {}
