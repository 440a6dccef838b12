#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
struct Placed;

#[outbox_core::on_domain_event("order.placed")]
async fn handle(_: Placed, _: outbox_core::Tick) {}

fn main() {}
