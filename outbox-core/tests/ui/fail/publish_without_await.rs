#![deny(unused_must_use)]

#[derive(serde::Serialize, serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order.placed")]
pub struct OrderPlaced;

pub async fn place(tx: &mut sqlx::PgTransaction<'_>) {
    outbox_core::publish(tx, &OrderPlaced);
}

fn main() {}
