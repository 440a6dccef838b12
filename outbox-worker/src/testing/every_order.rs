//! Trying a process with every order in which its events and timers can come.

use std::collections::HashMap;
use std::fmt;
use std::pin::Pin;
use std::rc::Rc;

use outbox_core::{Database, DomainEvent, HandlerError, Process};
use outbox_engine::worker_api::{PendingTimer, catch_panic};
use serde::Serialize;

use super::TestOutbox;
use super::orders::Orders;
use crate::admin::InstanceStatus;
use crate::{Error, ErrorKind};

const DEFAULT_MAX_ORDERS: usize = 200;
/// How often one timer fires in an order, as its step may set it again for ever.
const MAX_FIRINGS: usize = 3;
/// An order ends here even if each timer starts a new instance.
const MAX_TIMER_MOVES: usize = 50;

type Delivery<'a> = Pin<Box<dyn Future<Output = Result<(), HandlerError>> + 'a>>;
type Deliver<DB> = Box<dyn for<'a> Fn(&'a TestOutbox<DB>) -> Delivery<'a>>;

/// Starts a test of every order in which some events, and the timers that they set, can come.
///
/// `setup` makes a new, empty outbox for each order. After each event or timer all jobs run. Once every
/// event has come and no timer is left, [`check`](EveryOrder::check) makes its assertion.
///
/// ```standalone_crate
/// # use std::time::Duration;
/// # use outbox_core::{DomainEvent, Step, process};
/// # use serde::{Deserialize, Serialize};
/// # #[derive(Serialize, Deserialize, DomainEvent)] #[domain_event("order.placed")] struct OrderPlaced { order: i64 }
/// # #[derive(Serialize, Deserialize, DomainEvent)] #[domain_event("payment.settled")] struct PaymentSettled { order: i64 }
/// # #[derive(Serialize, Deserialize)] struct Checkout;
/// # #[process("checkout")]
/// # impl Checkout {
/// #     #[start("order.placed", by = order)]
/// #     async fn placed(_: OrderPlaced, step: &mut Step) -> Self { step.set_timer("payment", Duration::from_secs(900)); Self }
/// #     #[on("payment.settled", by = order)]
/// #     async fn paid(&self, _: PaymentSettled, step: &mut Step) { step.finish("paid") }
/// #     #[on_timer("payment")]
/// #     async fn unpaid(&self, step: &mut Step) { step.finish("expired") }
/// # }
/// use outbox_worker::testing::{TestOutbox, every_order};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let tried = every_order(async || TestOutbox::in_memory().build().await)
///     .event(OrderPlaced { order: 7 })
///     .event(PaymentSettled { order: 7 })
///     .check(async |outbox| {
///         let checkout = outbox.instance::<Checkout>(7).await?.ok_or("it has not started")?;
///         assert_eq!(checkout.outcome(), Some("paid"));
///         Ok(())
///     })
///     .await;
/// assert!(tried.unwrap_err().to_string().contains("2. timer \"payment\" of checkout 7"));
/// # }
/// ```
pub fn every_order<DB, Setup, E>(setup: Setup) -> EveryOrder<DB, Setup>
where
    DB: Database,
    Setup: AsyncFn() -> Result<TestOutbox<DB>, E>,
{
    EveryOrder {
        setup,
        arrivals: Vec::new(),
        max_orders: DEFAULT_MAX_ORDERS,
        seed: 0,
        allows_failures: false,
    }
}

/// The events of a test, until it is [checked](Self::check). Made by [`every_order`].
#[must_use = "it does nothing until `check` is awaited"]
pub struct EveryOrder<DB: Database, Setup> {
    setup: Setup,
    arrivals: Vec<(String, Deliver<DB>)>,
    max_orders: usize,
    seed: u64,
    allows_failures: bool,
}

/// How much an [`EveryOrder`] has tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OrdersTried {
    count: usize,
    is_every_order: bool,
}

impl OrdersTried {
    /// How many orders.
    pub fn count(self) -> usize {
        self.count
    }

    /// Whether those were all that there are, and not samples.
    pub fn is_every_order(self) -> bool {
        self.is_every_order
    }
}

/// What has happened in one order, and the cause if it has failed.
type Trial = (Vec<String>, Option<String>);

impl<DB: Database, Setup> EveryOrder<DB, Setup> {
    /// Adds an event, which comes once in each order. Add it twice for one that is repeated.
    pub fn event<E: DomainEvent + Serialize + 'static>(mut self, event: E) -> Self {
        let label = format!("{} {}", E::NAME, serde_json::to_string(&event).unwrap_or_default());
        let event = Rc::new(event);
        let deliver: Deliver<DB> = Box::new(move |outbox| {
            let event = Rc::clone(&event);
            Box::pin(async move { Ok(outbox.publish(&*event).await?) })
        });
        self.arrivals.push((label, deliver));
        self
    }

    /// Adds an operator who cancels this instance, if it is open by then.
    pub fn cancellation<P: Process>(self, id: impl fmt::Display) -> Self {
        let id = id.to_string();
        self.action(format!("cancel {} {id}", P::NAME), async move |outbox| {
            let instance = outbox.instance::<P>(&id).await?;
            if instance.is_some_and(|instance| instance.status() == InstanceStatus::Open) {
                outbox.cancel_instance::<P>(&id).await?;
            }
            Ok(())
        })
    }

    /// Adds anything else that happens once in each order, such as a webhook.
    pub fn action(
        mut self,
        label: impl Into<String>,
        action: impl AsyncFn(&TestOutbox<DB>) -> Result<(), HandlerError> + 'static,
    ) -> Self {
        let action = Rc::new(action);
        let deliver: Deliver<DB> = Box::new(move |outbox| {
            let action = Rc::clone(&action);
            Box::pin(async move { action(outbox).await })
        });
        self.arrivals.push((label.into(), deliver));
        self
    }

    /// Leaves it to the assertion to judge a job that fails, as an `on_dead` step needs one to. The clock
    /// stands still, so a job dies only if its error is unrecoverable, or its attempts need no wait.
    pub fn allowing_failures(self) -> Self {
        Self { allows_failures: true, ..self }
    }

    /// With more orders than this, it tries this many at random. 200 by default.
    pub fn at_most(self, orders: usize) -> Self {
        Self { max_orders: orders.max(1), ..self }
    }

    /// The same seed gives the same samples. 0 by default.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Tries the orders, and makes the assertion after each. It may panic, or return any error.
    ///
    /// A timer fires at any point after it is set, but not before a shorter one that was set no later.
    /// One that is set again and again fires three times. The clock stays as it is.
    ///
    /// # Errors
    ///
    /// In some order the assertion or a job has failed. The error lists the shortest such order.
    pub async fn check<E: fmt::Display>(
        self,
        assertion: impl AsyncFn(&TestOutbox<DB>) -> Result<(), HandlerError>,
    ) -> Result<OrdersTried, Error>
    where
        Setup: AsyncFn() -> Result<TestOutbox<DB>, E>,
    {
        let fits = (1..=self.arrivals.len())
            .try_fold(1, usize::checked_mul)
            .is_some_and(|all| all <= self.max_orders);
        // Timers show only on the way. Should they make too many orders, the first ones are no fair sample.
        let passes = [fits.then(Orders::all), Some(Orders::sampled(self.seed))];
        let (mut tried, mut failures) =
            (OrdersTried { count: 0, is_every_order: false }, Vec::new());
        for mut orders in passes.into_iter().flatten() {
            for _ in 0..self.max_orders {
                let outbox = (self.setup)().await.map_err(|error| {
                    Error::new(ErrorKind::Settings, format!("cannot set the outbox up: {error:#}"))
                })?;
                let (moves, failure) = self.try_order(&outbox, &mut orders, &assertion).await?;
                failures.extend(failure.map(|cause| (moves, cause)));
                tried.count += 1;
                tried.is_every_order = !orders.advance();
                if tried.is_every_order {
                    return report(tried, failures);
                }
            }
        }
        report(tried, failures)
    }

    async fn try_order(
        &self,
        outbox: &TestOutbox<DB>,
        orders: &mut Orders,
        assertion: &impl AsyncFn(&TestOutbox<DB>) -> Result<(), HandlerError>,
    ) -> Result<Trial, Error> {
        let (mut left, mut moves) = (Vec::from_iter(&self.arrivals), Vec::new());
        let mut set_after = HashMap::new();
        loop {
            let timers = outbox.worker.timers().await?;
            timers.iter().for_each(|timer| _ = set_after.entry(timer.event).or_insert(moves.len()));
            let is_live = |timer: &&PendingTimer| {
                moves.len() < self.arrivals.len() + MAX_TIMER_MOVES
                    && moves.iter().filter(|&made| *made == label(timer)).count() < MAX_FIRINGS
            };
            let live = Vec::from_iter(timers.iter().filter(is_live));
            let must_wait = |timer: &PendingTimer| {
                let is_sooner = |other: &&PendingTimer| {
                    other.wait_seconds() < timer.wait_seconds()
                        && set_after[&other.event] <= set_after[&timer.event]
                };
                live.iter().any(is_sooner)
            };
            let due = Vec::from_iter(live.iter().filter(|timer| !must_wait(timer)));

            let Some(choice) = orders.choose(left.len() + due.len()) else { break };
            let made = if let Some(timer) = choice.checked_sub(left.len()).map(|place| due[place]) {
                moves.push(label(timer));
                outbox.worker.fire(timer).await.map_err(Into::into)
            } else {
                let (label, deliver) = left.remove(choice);
                moves.push(label.clone());
                deliver(outbox).await
            };
            let ran = async {
                made?;
                match self.allows_failures {
                    true => drop(outbox.run_allowing_failures().await?),
                    false => outbox.run_until_idle().await?,
                }
                Ok::<_, HandlerError>(())
            };
            if let Err(error) = ran.await {
                return Ok((moves, Some(error.to_string())));
            }
        }
        let verdict = catch_panic(assertion(outbox)).await;
        Ok((moves, verdict.and_then(|result| result.map_err(|error| error.to_string())).err()))
    }
}

fn label(timer: &PendingTimer) -> String {
    format!("timer {:?} of {} {}", timer.name(), timer.process, timer.instance())
}

fn report(tried: OrdersTried, failures: Vec<(Vec<String>, String)>) -> Result<OrdersTried, Error> {
    let Some((moves, cause)) = failures.iter().min_by_key(|(moves, _)| moves.len()) else {
        return Ok(tried);
    };
    let lines =
        String::from_iter((1..).zip(moves).map(|(number, made)| format!("\n  {number}. {made}")));
    let kind = if tried.is_every_order { "orders" } else { "sampled orders" };
    let message = format!(
        "{} of {} {kind} failed. The shortest:{lines}\n{cause}",
        failures.len(),
        tried.count
    );
    // `unwrap` and `?` in a test show an error's `Debug`, in which the lines would run together.
    eprintln!("{message}");
    Err(Error::new(ErrorKind::HandlerFailed, message))
}

impl<DB: Database, Setup> fmt::Debug for EveryOrder<DB, Setup> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arrivals = Vec::from_iter(self.arrivals.iter().map(|(label, _)| label));
        formatter.debug_struct("EveryOrder").field("arrivals", &arrivals).finish_non_exhaustive()
    }
}
