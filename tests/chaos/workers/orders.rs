//! A process, and the handler whose death it is told of.

use std::time::Duration;

use anyhow::{Result, bail};
use outbox_chaos::orders::{Abandoned, Charged, DECLINED, Paid, Placed};
use outbox_core::{Step, on_domain_event, process};
use serde::{Deserialize, Serialize};
use sqlx::Transaction;

use crate::Database;

#[derive(Serialize, Deserialize)]
struct Sale {
    order: i64,
    paid: i64,
}

// A fault may cancel a step's statement many times, which must not make it dead.
#[process("sale", backoff = ["20ms"], attempts = 1000)]
impl Sale {
    #[start("sale.placed", by = order)]
    async fn placed(
        event: Placed,
        step: &mut Step,
        tx: &mut Transaction<'_, Database>,
    ) -> Result<Self> {
        // One that is neither moved nor stopped keeps the run from draining.
        step.set_timer("payment", Duration::from_secs(86_400));
        let sale = Self { order: event.order, paid: 0 };
        sale.add(tx, "reserved").await?;
        Ok(sale)
    }

    #[on("sale.paid", by = order)]
    async fn paid(
        &mut self,
        event: Paid,
        step: &mut Step,
        tx: &mut Transaction<'_, Database>,
    ) -> Result<()> {
        self.add(tx, &format!("paid {} after {}", event.amount, self.paid)).await?;
        self.paid += event.amount;
        if self.paid == 3 {
            step.finish("paid");
        }
        Ok(())
    }

    #[on_late("sale.paid", by = order)]
    async fn refund(&self, event: Paid, tx: &mut Transaction<'_, Database>) -> Result<()> {
        self.add(tx, &format!("refunded {}", event.amount)).await
    }

    #[on("sale.abandoned", by = order)]
    async fn abandoned(&self, _: Abandoned, step: &mut Step) {
        step.set_timer("payment", Duration::from_millis(200));
    }

    #[on_timer("payment")]
    async fn expired(&self, step: &mut Step, tx: &mut Transaction<'_, Database>) -> Result<()> {
        step.finish("expired");
        self.add(tx, "released").await
    }

    #[on_dead("charge", by = order)]
    async fn declined(
        &self,
        _: Charged,
        step: &mut Step,
        tx: &mut Transaction<'_, Database>,
    ) -> Result<()> {
        step.finish("declined");
        self.add(tx, "released").await
    }

    async fn add(&self, tx: &mut Transaction<'_, Database>, effect: &str) -> Result<()> {
        let insert =
            sqlx::query("INSERT INTO order_effects VALUES ($1, $2)").bind(self.order).bind(effect);
        insert.execute(&mut **tx).await?;
        Ok(())
    }
}

#[on_domain_event("sale.charged", id = "charge", attempts = 1)]
async fn charge(_: Charged) -> Result<()> {
    bail!(DECLINED)
}
