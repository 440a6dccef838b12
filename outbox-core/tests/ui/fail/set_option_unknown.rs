#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
pub struct OrderPlaced;

#[derive(outbox_core::EventSet)]
#[event_set(path = "outbox_core")]
pub enum Order {
    Placed(OrderPlaced),
}

fn main() {}
