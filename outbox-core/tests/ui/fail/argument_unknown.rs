#[derive(serde::Serialize, serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
pub struct OrderPlaced;

#[outbox_core::on_domain_event("order.placed")]
async fn handle(_: OrderPlaced, _: outbox_core::Context, _: String) {}

fn main() {}
