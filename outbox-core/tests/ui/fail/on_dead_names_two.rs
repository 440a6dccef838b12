#[outbox_core::on_dead("billing.charge", "billing.refund")]
async fn handle(_: outbox_core::RawEvent) {}

fn main() {}
