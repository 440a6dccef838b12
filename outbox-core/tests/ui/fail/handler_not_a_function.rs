#[outbox_core::on_domain_event("order.placed")]
struct Handler;

fn main() {}
