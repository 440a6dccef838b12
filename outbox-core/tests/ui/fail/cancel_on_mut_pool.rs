#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
struct Placed;

pub async fn call_off(mut pool: sqlx::PgPool) {
    outbox_core::cancel::<Placed>(&mut pool, "7").await.unwrap();
}

fn main() {}
