#[outbox_core::on_dead("billing.charge")]
async fn handle(_: outbox_core::RawEvent, _: outbox_core::Death, _: String) {}

fn main() {}
