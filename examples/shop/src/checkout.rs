//! The checkout: hold the stock, ask for the money, and undo whichever is left without the other.

use outbox_core::{HandlerError, HandlerResult, Step, process, publish};
use serde::{Deserialize, Serialize};

use crate::database::Tx;
use crate::events::{ChargeRequested, OrderClosed, OrderPlaced, PaymentSettled, RefundRequested};
use crate::{orders, stock};

/// One order, from when it is placed.
#[derive(Serialize, Deserialize)]
pub struct Checkout {
    order: i64,
    tenant: String,
    sku: String,
    quantity: u16,
    cents: i64,
    paid_by: Option<String>,
}

#[process("checkout")]
impl Checkout {
    #[start("order.placed", by = order)]
    async fn placed(
        event: OrderPlaced,
        step: &mut Step,
        tx: &mut Tx<'_>,
    ) -> Result<Self, HandlerError> {
        let OrderPlaced { order, tenant, sku, quantity, card } = event;
        let mut checkout = Self { order, tenant, sku, quantity, cents: 0, paid_by: None };
        match stock::hold(tx, &checkout.tenant, &checkout.sku, quantity).await? {
            Some(hold) => {
                checkout.cents = hold.cents;
                publish(tx, &ChargeRequested { order, cents: hold.cents, card }).await?;
                step.set_timer("payment", hold.lasts);
            }
            None => checkout.close("out_of_stock", step, tx).await?,
        }
        Ok(checkout)
    }

    #[on("payment.settled", by = order)]
    async fn paid(
        &mut self,
        event: PaymentSettled,
        step: &mut Step,
        tx: &mut Tx<'_>,
    ) -> HandlerResult {
        if event.cents != self.cents {
            return self.refund(event, tx).await;
        }
        self.paid_by = Some(event.payment);
        self.close("paid", step, tx).await
    }

    #[on_timer("payment")]
    async fn expired(&self, step: &mut Step, tx: &mut Tx<'_>) -> HandlerResult {
        self.give_up("expired", step, tx).await
    }

    /// A dead charge may still have reached the bank. Its payment then comes late, and is refunded.
    #[on_dead("payments.charge", by = order)]
    async fn declined(
        &self,
        _: ChargeRequested,
        step: &mut Step,
        tx: &mut Tx<'_>,
    ) -> HandlerResult {
        self.give_up("declined", step, tx).await
    }

    #[on_cancel]
    async fn cancelled(&self, step: &mut Step, tx: &mut Tx<'_>) -> HandlerResult {
        self.give_up("cancelled", step, tx).await
    }

    #[on_late("payment.settled", by = order)]
    async fn paid_late(&self, event: PaymentSettled, tx: &mut Tx<'_>) -> HandlerResult {
        // The payment that bought the goods can come again once its dedupe key has run out.
        if self.paid_by.as_ref() == Some(&event.payment) {
            return Ok(());
        }
        self.refund(event, tx).await
    }

    async fn refund(&self, event: PaymentSettled, tx: &mut Tx<'_>) -> HandlerResult {
        let PaymentSettled { order, payment, cents } = event;
        publish(tx, &RefundRequested { order, tenant: self.tenant.clone(), payment, cents })
            .await?;
        Ok(())
    }

    async fn give_up(&self, outcome: &str, step: &mut Step, tx: &mut Tx<'_>) -> HandlerResult {
        stock::release(tx, &self.tenant, &self.sku, self.quantity).await?;
        self.close(outcome, step, tx).await
    }

    async fn close(&self, outcome: &str, step: &mut Step, tx: &mut Tx<'_>) -> HandlerResult {
        orders::set_status(tx, self.order, outcome).await?;
        let tenant = self.tenant.clone();
        publish(tx, &OrderClosed { order: self.order, tenant, outcome: outcome.into() }).await?;
        step.finish(outcome);
        Ok(())
    }
}
