#[outbox_core::on_domain_event("order.placed", "order.*")]
async fn audit(_: outbox_core::RawEvent) {}

fn main() {}
