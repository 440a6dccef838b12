#[outbox_core::on_schedule("0 3 * * *", ordered)]
async fn nightly() {}

fn main() {}
