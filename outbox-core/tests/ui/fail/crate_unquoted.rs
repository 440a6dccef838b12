#[outbox_core::on_domain_event("*", crate = outbox_core)]
async fn audit(_: outbox_core::RawEvent) {}

fn main() {}
