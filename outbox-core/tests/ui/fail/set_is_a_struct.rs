#[derive(outbox_core::EventSet)]
struct Order;

#[outbox_core::on_domain_event("order.placed")]
async fn handle(_: Order) {}

fn main() {}
