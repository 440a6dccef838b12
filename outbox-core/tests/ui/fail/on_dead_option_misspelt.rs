#[outbox_core::on_dead("billing.charge", discards)]
async fn handle(_: outbox_core::RawEvent) {}

fn main() {}
