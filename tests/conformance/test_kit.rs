//! `outbox_worker::testing`, on a test's own pool and in memory.

use std::sync::{Arc, Mutex};

use outbox_core::{
    Context, Database, DomainEvent, HandlerError, HandlerResult, State, current_tx,
    on_domain_event, on_schedule, publish, unit_of_work,
};
use outbox_worker::testing::{ContextBuilder, TestBuilder, TestOutbox};
use serde::{Deserialize, Serialize};
use sqlx::{Pool, Postgres, Sqlite, Transaction};

use crate::support::*;

/// Makes each generic scenario a case on the case's own pool and, beside SQLite's, in memory.
macro_rules! scenarios {
    ($($scenario:ident),+ $(,)?) => {
        mod on_each {
            use super::*;
            $(pub async fn $scenario(outbox: &Outbox) -> Result<()> {
                if outbox.database().pick(false, true) {
                    super::$scenario(TestOutbox::in_memory()).await.context("in memory")?;
                }
                on_pool!(outbox.database(), pool => super::$scenario(TestOutbox::on(pool.clone())).await)
            })+
        }
        pub const CASES: &[outbox_tests::Case] = &[$(
            outbox_tests::Case::new(module_path!(), stringify!($scenario), |outbox| {
                Box::pin(on_each::$scenario(outbox))
            })
            .unmigrated()
        ),+];
    };
}

scenarios![
    nothing_runs_until_asked_and_then_only_the_chosen,
    the_clock_moves_over_delays_backoff_and_schedules,
    a_failure_fails_the_run_and_a_bad_event_fails_its_batch_alone,
    twice_and_shuffled_keeps_each_keys_order_and_each_tx_effect_once,
    a_handler_with_a_tx_cannot_begin_a_unit_of_work,
    an_event_that_no_handler_takes_is_listed,
    mistakes_are_named,
];

#[derive(Debug, PartialEq, Serialize, Deserialize, DomainEvent)]
#[domain_event("kit.counted")]
struct Counted(#[domain_event(key)] u32, u32);

#[derive(Debug, PartialEq, Serialize, Deserialize, DomainEvent)]
#[domain_event("kit.echoed")]
struct Echoed(u32);

#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<(&'static str, u32)>>>);

impl Calls {
    fn note(&self, handler: &'static str, number: u32) {
        self.0.lock().unwrap().push((handler, number));
    }

    fn of(&self, handler: &str) -> Vec<u32> {
        self.0.lock().unwrap().iter().filter(|call| call.0 == handler).map(|call| call.1).collect()
    }
}

#[on_domain_event("kit.counted", id = "kit.plain", queue = "kit", rate = "1/h")]
async fn plain(event: Counted, calls: State<Calls>) {
    calls.note("plain", event.1);
}

#[on_domain_event("kit.counted", id = "kit.ordered", queue = "kit", ordered)]
async fn ordered(event: Counted, calls: State<Calls>) {
    calls.note("ordered", event.1);
}

#[on_domain_event("kit.counted", id = "kit.flaky", queue = "kit", attempts = 2, backoff = "10m")]
async fn flaky(_: Counted, job: Context) -> HandlerResult {
    Err(format!("attempt {}", job.attempt()).into())
}

#[on_domain_event("kit.counted", id = "kit.batch", queue = "kit")]
async fn batch(events: Vec<Counted>, calls: State<Calls>) -> HandlerResult {
    if events.iter().any(|event| event.1 == 2) {
        return Err(HandlerError::unrecoverable("two"));
    }
    events.iter().for_each(|event| calls.note("batch", event.1));
    Ok(())
}

#[on_schedule("@yearly", id = "kit.yearly", queue = "kit")]
async fn yearly(calls: State<Calls>) {
    calls.note("yearly", 0);
}

macro_rules! transactional {
    ($database:ident, $echo:tt, $unit:tt) => {
        const _: () = {
            #[on_domain_event("kit.counted", id = $echo, queue = "kit")]
            async fn echo(event: Counted, tx: &mut Transaction<'_, $database>) -> HandlerResult {
                Ok(publish(tx, &Echoed(event.1)).await.map(drop)?)
            }

            #[on_domain_event("kit.counted", id = $unit, queue = "kit")]
            async fn unit(
                _: Counted,
                _: &mut Transaction<'_, $database>,
                pool: State<Pool<$database>>,
            ) -> Result<()> {
                unit_of_work(&pool, async { Ok(()) }).await
            }
        };
    };
}

transactional!(Postgres, "kit.echo.PostgreSQL", "kit.unit.PostgreSQL");
transactional!(Sqlite, "kit.echo.SQLite", "kit.unit.SQLite");

#[on_domain_event("kit.echoed", id = "kit.heard", queue = "kit")]
async fn heard(event: Echoed, calls: State<Calls>) {
    calls.note("heard", event.0);
}

/// With these handlers, and one event for each number below `events`, on two keys.
async fn start<DB: Database>(
    kit: TestBuilder<DB>,
    handlers: &[&str],
    events: u32,
) -> Result<(TestOutbox<DB>, Calls)> {
    let ids = handlers.iter().map(|name| match *name {
        "echo" | "unit" => format!("kit.{name}.{}", DB::NAME),
        _ => format!("kit.{name}"),
    });
    let calls = Calls::default();
    let outbox = kit.handlers(ids).state(calls.clone()).build().await?;
    for number in 0..events {
        outbox.publish(&Counted(number % 2, number)).await?;
    }
    Ok((outbox, calls))
}

async fn nothing_runs_until_asked_and_then_only_the_chosen<DB: Database>(
    kit: TestBuilder<DB>,
) -> Result<()> {
    let (outbox, calls) = start(kit, &["plain", "echo", "heard"], 3).await?;
    assert_eq!(outbox.published::<Counted>().await?, [Counted(0, 0), Counted(1, 1), Counted(0, 2)]);
    assert!(outbox.published::<Echoed>().await?.is_empty());

    outbox.run_until_idle().await?;
    assert_eq!(
        [calls.of("plain"), calls.of("heard"), calls.of("ordered")],
        [vec![0, 1, 2], vec![0, 1, 2], vec![]]
    );
    Ok(())
}

async fn the_clock_moves_over_delays_backoff_and_schedules<DB: Database>(
    kit: TestBuilder<DB>,
) -> Result<()> {
    const MINUTE: Duration = Duration::from_secs(60);
    let (outbox, calls) = start(kit, &["flaky", "heard", "yearly"], 1).await?;
    let delayed = async {
        anyhow::Ok(publish(&mut current_tx::<DB>()?, &Echoed(7)).delay(20 * MINUTE).await?)
    };
    unit_of_work(outbox.pool(), delayed).await?;

    let after = async |minutes| {
        outbox.advance(MINUTE * minutes).await?;
        let failures = outbox.run_allowing_failures().await?;
        anyhow::Ok(
            failures
                .iter()
                .map(|failure| (failure.attempt(), failure.is_dead()))
                .collect::<Vec<_>>(),
        )
    };
    assert_eq!(
        [after(0).await?, after(5).await?, after(5).await?],
        [vec![(1, false)], vec![], vec![(2, true)]]
    );
    assert!(calls.of("heard").is_empty());
    after(10).await?;
    assert_eq!(calls.of("heard"), [7]);

    let ticks = calls.of("yearly").len();
    after(366 * 24 * 60).await?;
    after(0).await?;
    assert_eq!(calls.of("yearly").len(), ticks + 1);
    assert!(outbox.advance(Duration::MAX).await.is_err());
    Ok(())
}

async fn a_failure_fails_the_run_and_a_bad_event_fails_its_batch_alone<DB: Database>(
    kit: TestBuilder<DB>,
) -> Result<()> {
    let (outbox, calls) = start(kit, &["batch"], 5).await?;
    let error = outbox.run_until_idle().await.err().context("it passed")?;
    assert_eq!(error.to_string(), "handler kit.batch failed on attempt 1: two");
    assert_eq!(calls.of("batch"), [0, 1, 3, 4]);
    Ok(outbox.run_until_idle().await?)
}

async fn twice_and_shuffled_keeps_each_keys_order_and_each_tx_effect_once<DB: Database>(
    kit: TestBuilder<DB>,
) -> Result<()> {
    let (outbox, calls) =
        start(kit.twice_and_shuffled(1), &["plain", "ordered", "echo"], 6).await?;
    outbox.run_until_idle().await?;

    // The seed alone decides this, on any database.
    assert_eq!(calls.of("plain"), [1, 5, 4, 5, 1, 4, 3, 2, 2, 0, 0, 3]);
    let evens: Vec<_> = calls.of("ordered").into_iter().filter(|number| number % 2 == 0).collect();
    assert_eq!(evens, [0, 0, 2, 2, 4, 4]);
    assert_eq!(outbox.published::<Echoed>().await?.len(), 6);
    Ok(())
}

async fn a_handler_with_a_tx_cannot_begin_a_unit_of_work<DB: Database>(
    kit: TestBuilder<DB>,
) -> Result<()> {
    let failures = start(kit, &["unit"], 1).await?.0.run_allowing_failures().await?;
    assert!(
        matches!(&failures[..], [failure] if failure.error().contains("write through its `tx`")),
        "{failures:?}"
    );
    Ok(())
}

async fn an_event_that_no_handler_takes_is_listed<DB: Database>(
    kit: TestBuilder<DB>,
) -> Result<()> {
    #[derive(Serialize, DomainEvent)]
    #[domain_event("kit.stray")]
    struct Stray(u32);

    #[derive(Serialize, DomainEvent)]
    #[domain_event("kit.optional", allow_unhandled)]
    struct Optional;

    let (outbox, _) = start(kit, &["plain"], 1).await?;
    outbox.publish(&Optional).await?;
    // Its handler is linked, though not chosen.
    outbox.publish(&Echoed(0)).await?;
    outbox.run_until_idle().await?;
    assert!(outbox.unhandled().await?.is_empty());

    outbox.publish(&Stray(1)).await?;
    outbox.publish(&Stray(2)).await?;
    outbox.run_until_idle().await?;
    let unhandled = outbox.unhandled().await?;
    let unhandled = unhandled.iter().map(|event| (event.event_type(), event.payload()));
    assert_eq!(Vec::from_iter(unhandled), [("kit.stray", "1"), ("kit.stray", "2")]);
    Ok(())
}

async fn mistakes_are_named<DB: Database>(kit: TestBuilder<DB>) -> Result<()> {
    let error = start(kit, &["plane"], 0).await.err().context("it was built")?;
    assert_mentions(&error.to_string(), &["\"kit.plane\"", "kit.plain"]);

    let called = flaky(Counted(0, 0), ContextBuilder::new().attempt(3).build()).await;
    assert_eq!(called.err().context("it passed")?.to_string(), "attempt 3");
    Ok(())
}
