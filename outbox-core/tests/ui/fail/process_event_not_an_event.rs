#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
pub struct Placed {
    pub order: i64,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Checkout;

#[outbox_core::process("checkout")]
impl Checkout {
    #[start("order.placed", by = order)]
    pub async fn placed(_: Order) -> Self {
        Self
    }
}

fn main() {}

pub struct Order {
    pub order: i64,
}
