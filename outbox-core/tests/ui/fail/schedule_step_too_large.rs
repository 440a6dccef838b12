#[outbox_core::on_schedule("*/90 * * * *")]
async fn sweep() {}

fn main() {}
