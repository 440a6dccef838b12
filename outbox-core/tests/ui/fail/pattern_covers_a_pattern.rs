#[outbox_core::on_domain_event("*", "order.*")]
async fn audit(_: outbox_core::RawEvent) {}

fn main() {}
