#[derive(outbox_core::DomainEvent)]
#[domain_event("order.placed")]
union OrderPlaced {
    cents: i64,
}

fn main() {}
