#[derive(serde::Serialize, serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
pub struct OrderPlaced;

struct Billing;

impl Billing {
    #[outbox_core::on_domain_event("order.placed")]
    async fn handle(&self, _: OrderPlaced) {}
}

fn main() {}
