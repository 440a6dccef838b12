//! Every public path, signature and trait of `outbox_worker` as released. Compiling is the test.
//!
//! cargo-semver-checks cannot follow a re-export from another crate, so `scripts/check-release`
//! leaves to this file each path that has a `use` line of its own here. Add to it; remove nothing.

#![expect(dead_code, reason = "nothing here is run")]

use std::fmt::{Debug, Display};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use axum::Router;
use outbox_core::{Context, Database, DomainEvent, Middleware};
use outbox_worker::Builder;
use outbox_worker::BullMq;
use outbox_worker::Dashboard;
use outbox_worker::Error;
use outbox_worker::Health;
use outbox_worker::Worker;
use outbox_worker::testing;
use outbox_worker::testing::ContextBuilder;
use outbox_worker::testing::Failure;
use outbox_worker::testing::TestBuilder;
use outbox_worker::testing::TestOutbox;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{Pool, Postgres, Sqlite};

macro_rules! implements {
    ($($type:ty),+: $($bounds:tt)+) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    };
}

implements!(Builder, Worker, Error, Health, Dashboard, BullMq: Debug + Send + Sync + Unpin + 'static);
implements!(ContextBuilder, Failure: Debug + Send + Sync + Unpin + 'static);
implements!(TestBuilder<Postgres>, TestBuilder<Sqlite>: Debug + Send + Sync + Unpin + 'static);
implements!(TestOutbox<Postgres>, TestOutbox<Sqlite>: Debug + Send + Sync + Unpin + 'static);
implements!(Error, BullMq, ContextBuilder, Failure: UnwindSafe + RefUnwindSafe);
implements!(Health, BullMq, ContextBuilder, Failure: Clone);
implements!(Error: std::error::Error);
implements!(Failure: Display);
implements!(ContextBuilder: Default);

// The arguments below are generic, so that a narrower bound does not compile either.

fn builder<T: Clone + Send + Sync + 'static, M: Middleware, S: Into<String>>(
    queues: impl IntoIterator<Item = S>,
    builder: Builder,
) -> Builder {
    let _: fn(Builder, T) -> Builder = Builder::state::<T>;
    let _: fn(Builder, M) -> Builder = Builder::middleware;
    let _: [fn(Builder, S) -> Builder; 2] = [Builder::service, Builder::redis_url];
    let _: fn(Builder, usize) -> Builder = Builder::concurrency;
    let _: fn(Builder, BullMq) -> Builder = Builder::bullmq;
    let _: [fn(Builder, Duration) -> Builder; 4] =
        [Builder::lease, Builder::shutdown_grace, Builder::missing_grace, Builder::retention];
    let _: [fn(Builder, bool) -> Builder; 2] = [Builder::migrate, Builder::relay];
    builder.queues(queues)
}

fn build(builder: Builder) -> impl Future<Output = Result<Worker, Error>> + Send + 'static {
    builder.build()
}

fn worker<DB: Database>() {
    let _: fn(Pool<DB>) -> Builder = Worker::builder::<DB>;
    let _: fn(&Worker) -> Health = Worker::health;
}

fn run(
    worker: Worker,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> impl Future<Output = Result<(), Error>> + Send + 'static {
    worker.run(shutdown)
}

async fn run_with_any_future(
    worker: Worker,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    worker.run(shutdown).await
}

fn run_until_idle(worker: Worker) -> impl Future<Output = Result<(), Error>> + Send + 'static {
    worker.run_until_idle()
}

fn health<S: Clone + Send + Sync + 'static>() {
    let _: [fn(&Health) -> bool; 2] = [Health::is_live, Health::is_ready];
    let _: fn(&Health) -> Router<S> = Health::router::<S>;
}

fn dashboard<DB: Database, S: Clone + Send + Sync + 'static>() {
    let _: fn(Pool<DB>) -> Dashboard = Dashboard::new::<DB>;
    let _: fn(Dashboard, bool) -> Dashboard = Dashboard::read_only;
    let _: fn(Dashboard) -> Router<S> = Dashboard::router::<S>;
}

fn bullmq<S: Into<String>, T: Into<String>>() {
    let _: fn(S) -> BullMq = BullMq::new;
    let _: [fn(BullMq, S) -> BullMq; 2] = [BullMq::prefix, BullMq::queue];
    let _: fn(BullMq, S, T) -> BullMq = BullMq::route;
    let _: fn(BullMq, &str) -> Result<BullMq, Error> = BullMq::toml;
}

async fn test_builder<DB: Database, T: Clone + Send + Sync + 'static, M: Middleware>(
    builder: TestBuilder<DB>,
    ids: impl IntoIterator<Item: Into<String>>,
) -> Result<TestOutbox<DB>, Error> {
    let _: fn() -> TestBuilder<Sqlite> = testing::TestOutbox::in_memory;
    let _: fn(Pool<DB>) -> TestBuilder<DB> = TestOutbox::on;
    let _: fn(&TestBuilder<DB>) -> &Pool<DB> = TestBuilder::pool;
    let _: fn(TestBuilder<DB>, T) -> TestBuilder<DB> = TestBuilder::state::<T>;
    let _: fn(TestBuilder<DB>, M) -> TestBuilder<DB> = TestBuilder::middleware;
    let _: fn(TestBuilder<DB>, u64) -> TestBuilder<DB> = TestBuilder::twice_and_shuffled;
    builder.handlers(ids).build().await
}

async fn test_outbox<
    DB: Database,
    In: DomainEvent + Serialize,
    Out: DomainEvent + DeserializeOwned,
>(
    outbox: &TestOutbox<DB>,
    event: &In,
) {
    let _: &Pool<DB> = outbox.pool();
    let _: Result<(), Error> = outbox.publish::<In>(event).await;
    let _: Result<Vec<Out>, Error> = outbox.published::<Out>().await;
    let _: Result<(), Error> = outbox.run_until_idle().await;
    let _: Result<Vec<Failure>, Error> = outbox.run_allowing_failures().await;
    let _: Result<(), Error> = outbox.advance(Duration::ZERO).await;
}

fn test_kit_futures_are_send<E: DomainEvent + Serialize + DeserializeOwned + Send + Sync>(
    builder: TestBuilder<Sqlite>,
    outbox: &TestOutbox<Postgres>,
    event: &E,
) -> impl Send {
    (
        builder.build(),
        outbox.publish(event),
        outbox.published::<E>(),
        outbox.run_until_idle(),
        outbox.run_allowing_failures(),
        outbox.advance(Duration::ZERO),
    )
}

fn context_builder<S: Into<String>, T: Into<String>>() {
    let _: fn() -> ContextBuilder = ContextBuilder::new;
    let _: fn(ContextBuilder, u32) -> ContextBuilder = ContextBuilder::attempt;
    let _: fn(ContextBuilder, bool) -> ContextBuilder = ContextBuilder::replay;
    let _: fn(ContextBuilder, S, T) -> ContextBuilder = ContextBuilder::header;
    let _: [fn(ContextBuilder, S) -> ContextBuilder; 2] =
        [ContextBuilder::correlation_id, ContextBuilder::causation_id];
    let _: fn(ContextBuilder) -> Context = ContextBuilder::build;
}

fn failure() {
    let _: [fn(&Failure) -> &str; 2] = [Failure::handler_id, Failure::error];
    let _: fn(&Failure) -> u32 = Failure::attempt;
    let _: fn(&Failure) -> bool = Failure::is_dead;
}

mod main_with_crates {
    outbox_worker::main!(std, core);
}

mod main_with_every_clause {
    use outbox_core::{HandlerResult, Job};

    async fn wrap(mut job: Job<'_>) -> HandlerResult {
        job.run().await
    }

    outbox_worker::main!(std; init: 1_u8; state(pool: sqlx::PgPool): pool.size(), "text"; middleware: wrap);
}
