#[derive(outbox_core::DomainEvent)]
#[domain_event("order.placed")]
struct OrderPlaced {
    #[domain_event(key)]
    customer: u64,
    #[domain_event(key)]
    shop: u64,
}

fn main() {}
