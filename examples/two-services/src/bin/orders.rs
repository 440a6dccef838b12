//! Notes each order's invoice.

use outbox_core::{HandlerResult, on_domain_event};
use sqlx::{Sqlite, Transaction};
use two_services::InvoiceIssued;

#[on_domain_event("invoice.issued")]
async fn note_invoice(issued: InvoiceIssued, tx: &mut Transaction<'_, Sqlite>) -> HandlerResult {
    let note = sqlx::query("UPDATE orders SET balance = $1 WHERE id = $2");
    note.bind(issued.balance).bind(issued.order).execute(&mut **tx).await?;
    Ok(())
}

outbox_worker::main!();
