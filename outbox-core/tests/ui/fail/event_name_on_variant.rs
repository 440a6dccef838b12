#[derive(outbox_core::DomainEvent)]
#[domain_event("order.placed")]
enum Order {
    #[domain_event("order.paid")]
    Paid,
}

fn main() {}
