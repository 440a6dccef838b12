#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
struct Placed;

#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.paid")]
struct Paid;

#[derive(outbox_core::EventSet)]
enum Order {
    Placed(Placed),
    Paid(Paid),
}

#[outbox_core::on_domain_event("order.placed", ordered)]
async fn handle(_: Order) {}

fn main() {}
