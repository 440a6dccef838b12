#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.*")]
pub struct OrderPlaced;

#[outbox_core::on_domain_event("order.placed")]
async fn handle(_: OrderPlaced) {}

fn main() {}
