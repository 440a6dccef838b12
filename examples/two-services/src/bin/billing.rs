//! Issues an invoice for each order, exactly once, and says so.

use outbox_core::{HandlerResult, on_domain_event, publish};
use sqlx::{Sqlite, Transaction};
use two_services::{InvoiceIssued, OrderPlaced};

#[on_domain_event("order.placed", ordered)]
async fn issue_invoice(placed: OrderPlaced, tx: &mut Transaction<'_, Sqlite>) -> HandlerResult {
    let charge = "INSERT INTO balances VALUES ($1, $2)
                  ON CONFLICT DO UPDATE SET cents = cents + $2 RETURNING cents";
    let charge = sqlx::query_scalar(charge).bind(&placed.customer).bind(placed.cents);
    let balance = charge.fetch_one(&mut **tx).await?;
    publish(tx, &InvoiceIssued { order: placed.order, balance }).await?;
    Ok(())
}

outbox_worker::main!();
