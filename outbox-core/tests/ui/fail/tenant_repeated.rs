#[derive(outbox_core::DomainEvent)]
#[domain_event("order.placed")]
struct OrderPlaced {
    #[domain_event(tenant)]
    customer: u64,
    #[domain_event(tenant)]
    shop: u64,
}

fn main() {}
