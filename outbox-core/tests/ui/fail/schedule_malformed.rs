#[outbox_core::on_schedule("0 25 * * *")]
async fn nightly() {}

fn main() {}
