#[outbox_core::on_dead(discard)]
async fn handle(_: outbox_core::RawEvent) {}

fn main() {}
