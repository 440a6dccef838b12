#[derive(outbox_core::DomainEvent)]
#[domain_event("order.placed")]
struct OrderPlaced {
    #[domain_event(key)]
    customer: Option<u64>,
}

fn main() {}
