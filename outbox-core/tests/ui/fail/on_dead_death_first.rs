#[outbox_core::on_dead("billing.charge")]
async fn handle(_: outbox_core::Death, _: outbox_core::Context) {}

fn main() {}
