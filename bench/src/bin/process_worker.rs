//! The benchmarks' worker with processes. It is a program of its own because a process, like any
//! `ordered` handler, changes how the relay works for all.

use std::time::Duration;

use outbox_bench::{Queued, Tally};
use outbox_core::{DomainEvent, HandlerError, HandlerResult, State, Step, process, publish};
use serde::{Deserialize, Serialize};
use sqlx::{Postgres, Transaction};

macro_rules! events {
    ($($event:ident $name:literal,)+) => {$(
        #[derive(Serialize, Deserialize, DomainEvent)]
        #[domain_event($name)]
        struct $event {
            #[domain_event(key)]
            n: usize,
        }
    )+};
}
events! { FirstTaken "process.first_taken", SecondTaken "process.second_taken", Parked "process.parked", }

#[derive(Serialize, Deserialize)]
struct ThreeSteps(Queued);

#[process("three_steps")]
impl ThreeSteps {
    #[start("transaction.queued", by = n)]
    async fn first(
        event: Queued,
        tally: State<Tally>,
        tx: &mut Transaction<'_, Postgres>,
    ) -> Result<Self, HandlerError> {
        let state = Self(event);
        state.take(0, &tally, tx).await?;
        publish(tx, &FirstTaken { n: state.0.n }).await?;
        Ok(state)
    }

    #[on("process.first_taken", by = n)]
    async fn second(
        &self,
        _: FirstTaken,
        tally: State<Tally>,
        tx: &mut Transaction<'_, Postgres>,
    ) -> HandlerResult {
        self.take(1, &tally, tx).await?;
        publish(tx, &SecondTaken { n: self.0.n }).await?;
        Ok(())
    }

    #[on("process.second_taken", by = n)]
    async fn third(
        &self,
        _: SecondTaken,
        step: &mut Step,
        tally: State<Tally>,
        tx: &mut Transaction<'_, Postgres>,
    ) -> HandlerResult {
        step.finish("done");
        self.take(2, &tally, tx).await
    }

    async fn take(
        &self,
        step: u8,
        tally: &Tally,
        tx: &mut Transaction<'_, Postgres>,
    ) -> HandlerResult {
        tally.count(step.into(), self.0.n);
        let insert = sqlx::query("INSERT INTO steps (instance, step) VALUES ($1, $2)");
        insert.bind(i32::try_from(self.0.n)?).bind(i32::from(step)).execute(&mut **tx).await?;
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Waiting;

#[process("waiting")]
impl Waiting {
    #[start("process.parked", by = n)]
    async fn parked(_: Parked, step: &mut Step) -> Self {
        step.set_timer("deadline", Duration::from_secs(86_400));
        Self
    }

    #[on_timer("deadline")]
    async fn expired(&self, step: &mut Step) {
        step.finish("expired");
    }
}

fn main() -> anyhow::Result<()> {
    outbox_bench::main()
}
