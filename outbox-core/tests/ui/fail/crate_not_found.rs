#[outbox_core::on_domain_event("*", crate = "platform::outbox")]
async fn audit(_: outbox_core::RawEvent) {}

fn main() {}
