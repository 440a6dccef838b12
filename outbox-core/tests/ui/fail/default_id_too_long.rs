#[derive(serde::Serialize, serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
pub struct OrderPlaced;

mod long_long_long_long_long_long_long_long_long_long_long_long_long_name {
    mod long_long_long_long_long_long_long_long_long_long_long_long_long_name {
        mod long_long_long_long_long_long_long_long_long_long_long_long_long_name {
            #[outbox_core::on_domain_event("order.placed")]
            async fn handle(_: crate::OrderPlaced) {}
        }
    }
}

fn main() {}
