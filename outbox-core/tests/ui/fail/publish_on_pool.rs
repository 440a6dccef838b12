#[derive(serde::Serialize, serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
pub struct OrderPlaced;

pub async fn place(pool: sqlx::PgPool) {
    outbox_core::publish(&pool, &OrderPlaced).await.unwrap();
}

fn main() {}
