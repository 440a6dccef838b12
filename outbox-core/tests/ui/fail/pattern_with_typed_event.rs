#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
pub struct OrderPlaced;

#[outbox_core::on_domain_event("user.registered", "order.*")]
async fn handle(_: OrderPlaced) {}

fn main() {}
