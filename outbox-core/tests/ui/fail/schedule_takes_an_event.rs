#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
struct Placed;

#[outbox_core::on_schedule("0 3 * * *")]
async fn nightly(_: Placed) {}

fn main() {}
