#[derive(serde::Serialize, serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
pub struct OrderPlaced;

#[outbox_core::on_domain_event("order.placed", attemps = 3)]
async fn handle(_: OrderPlaced) {}

fn main() {}
