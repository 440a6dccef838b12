#[derive(serde::Serialize)]
struct OrderPlaced;

pub async fn place(tx: &mut sqlx::PgTransaction<'_>) {
    outbox_core::publish(tx, &OrderPlaced).await.unwrap();
}

fn main() {}
