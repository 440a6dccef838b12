//! The test kit with processes, and its search through every order.

use outbox_core::{HandlerError, Step, process};
use outbox_worker::testing::{TestOutbox, every_order};
use serde::{Deserialize, Serialize};

use crate::process_support::{Begun, Gate, Hinted, Noted, PROCESS, Scripted};
use crate::support::*;

cases![
    every_order_finds_the_forgotten_late_payment: sqlite_only slow,
    timers_fire_in_each_order_that_can_happen_and_many_orders_are_sampled: sqlite_only heavy,
];

/// It has no step for a payment that comes after the timer.
#[derive(Serialize, Deserialize)]
struct Forgetful {
    is_paid: bool,
}

#[process("forgetful")]
impl Forgetful {
    #[start("scripted.opened", by = id)]
    async fn placed(_: Begun, step: &mut Step) -> Self {
        step.set_timer("reminder", Duration::from_secs(60));
        step.set_timer("payment", Duration::from_secs(900));
        Self { is_paid: false }
    }

    #[on("scripted.noted", by = id)]
    async fn paid(&mut self, _: Noted, step: &mut Step) {
        self.is_paid = true;
        step.finish("paid");
    }

    #[on_timer("reminder")]
    async fn remind(&self, step: &mut Step) {
        step.set_timer("reminder", Duration::from_secs(1000));
    }

    #[on_timer("payment")]
    async fn unpaid(&self, step: &mut Step) {
        step.finish("expired");
    }
}

fn id() -> Option<String> {
    Some("7".into())
}

async fn every_order_finds_the_forgotten_late_payment(_: &Outbox) -> Result<()> {
    let tried = every_order(async || TestOutbox::in_memory().handlers(["forgetful"]).build().await)
        .event(Begun { id: id(), script: String::new() })
        .event(Noted { id: id(), script: String::new() })
        .check(async |outbox| {
            let checkout = outbox.instance::<Forgetful>(7).await?.ok_or("it has not started")?;
            assert!(checkout.state().is_paid, "the payment is lost");
            Ok(())
        })
        .await;
    let report = r#"1 of 4 orders failed. The shortest:
  1. scripted.opened {"id":"7","script":""}
  2. timer "reminder" of forgetful 7
  3. timer "payment" of forgetful 7
  4. scripted.noted {"id":"7","script":""}
panicked: the payment is lost"#;
    assert_eq!(tried.err().context("it passed")?.to_string(), report);

    // The methods stay callable.
    let mut step = Step::default();
    Forgetful { is_paid: false }.unpaid(&mut step).await;
    assert_eq!(step.outcome(), Some("expired"));
    Ok(())
}

async fn timers_fire_in_each_order_that_can_happen_and_many_orders_are_sampled(
    _: &Outbox,
) -> Result<()> {
    let explore = async |hints: usize, most, seed| {
        let logs = std::cell::RefCell::new(Vec::new());
        let setup = async || {
            TestOutbox::in_memory()
                .handlers([PROCESS])
                .state(Gate::default())
                .twice_and_shuffled(1)
                .build()
                .await
        };
        let mut orders = every_order(setup)
            .event(Begun { id: id(), script: "set b 900".into() })
            .at_most(most)
            .seed(seed);
        orders = orders.action("a note", async |outbox| {
            Ok(outbox.publish(&Noted { id: id(), script: "set a 60".into() }).await?)
        });
        for hint in 0..hints {
            orders = orders.event(Hinted { id: id(), script: hint.to_string() });
        }
        let note = async |outbox: &TestOutbox<_>| {
            let found = outbox.instance::<Scripted>(7).await?.ok_or("it has not started")?;
            logs.borrow_mut().push(found.state().log[1..].join(", "));
            Ok::<_, HandlerError>(())
        };
        let tried = orders.check(note).await?;
        anyhow::Ok((tried.is_every_order(), logs.take()))
    };
    // `b` may overtake the shorter `a` only where it was set earlier.
    let both = "set a 60, timer a, timer b";
    assert_eq!(
        explore(0, 4, 0).await?,
        (
            true,
            ["set a 60, timer b", both, "timer b, late set a 60", both].map(String::from).into()
        )
    );

    let (is_every_order, samples) = explore(3, 2, 1).await?;
    assert!(!is_every_order && samples.len() == 2);
    assert_eq!(explore(3, 2, 1).await?.1, samples);
    assert_ne!(explore(3, 2, 2).await?.1, samples);
    Ok(())
}
