#[derive(outbox_core::DomainEvent)]
#[domain_event("order.placed", crate = "std::fmt")]
pub struct OrderPlaced(#[domain_event(key)] u64);

fn main() {}
