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
    pub async fn placed(_: Placed) -> Self {
        Self
    }

    #[on_dead("billing.charge", by = order, discard)]
    pub async fn again(&mut self, _: Placed) {}

    #[on("order.placed", by = order)]
    pub async fn once_more(&mut self, _: Placed) {}
}

fn main() {}
