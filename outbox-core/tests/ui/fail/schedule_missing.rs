#[outbox_core::on_schedule(tz = "UTC")]
async fn nightly() {}

fn main() {}
