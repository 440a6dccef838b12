#[derive(outbox_core::DomainEvent)]
#[domain_event("order.placed", key = "customer")]
struct OrderPlaced {
    customer: u64,
}

fn main() {}
