#[outbox_core::on_domain_event("order.placed")]
async fn handle(_: outbox_core::RawEvent, _: outbox_core::Death) {}

fn main() {}
