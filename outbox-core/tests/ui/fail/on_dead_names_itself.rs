#[outbox_core::on_dead("billing.charge", id = "billing.charge")]
async fn handle(_: outbox_core::RawEvent) {}

fn main() {}
