#[outbox_core::on_schedule("0 3 * * *", tz = "Europe/Berln")]
async fn nightly() {}

fn main() {}
