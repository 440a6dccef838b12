#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
struct Placed;

#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.paid")]
struct Paid;

#[outbox_core::on_domain_event("order.placed", "order.paid")]
async fn handle(_: Placed) {}

fn main() {}
