#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
struct Placed;

#[outbox_core::on_dead("billing.charge")]
async fn handle(_: Vec<Placed>, _: outbox_core::Death) {}

fn main() {}
