#[outbox_core::on_domain_event("*", batch_size = 10)]
async fn audit(_: outbox_core::RawEvent) {}

fn main() {}
