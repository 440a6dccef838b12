#[outbox_core::on_domain_event("*.placed")]
async fn audit(_: outbox_core::RawEvent) {}

fn main() {}
