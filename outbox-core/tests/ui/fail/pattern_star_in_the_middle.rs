#[outbox_core::on_domain_event("a.*.b")]
async fn audit(_: outbox_core::RawEvent) {}

fn main() {}
