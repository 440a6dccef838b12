#[derive(serde::Serialize, serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event("order placed")]
pub struct OrderPlaced;

#[outbox_core::on_domain_event("order.placed")]
async fn handle(event: OrderPlaced, tx: &mut sqlx::PgTransaction<'_>) -> outbox_core::HandlerResult {
    outbox_core::publish(tx, &event).await?;
    Ok(())
}

fn main() {}
