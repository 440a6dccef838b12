#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
struct Placed;

#[derive(outbox_core::EventSet)]
enum Order {
    Placed(Placed),
    Paid,
}

fn main() {}
