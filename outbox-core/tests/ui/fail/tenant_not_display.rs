#[derive(outbox_core::DomainEvent)]
#[domain_event("order.placed")]
struct OrderPlaced {
    #[domain_event(tenant)]
    shop: Option<Vec<u8>>,
}

fn main() {}
