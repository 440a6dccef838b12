#[derive(outbox_core::DomainEvent)]
#[domain_event("order.placed", allow_unhandeld)]
struct OrderPlaced;

fn main() {}
