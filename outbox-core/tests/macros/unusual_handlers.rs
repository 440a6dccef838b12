//! Odd but legal handlers. Each must compile, register once and run.

use outbox_core::engine_api::{States, registered};
use outbox_core::{Context, HandlerResult, State, on_domain_event};

use crate::support::{OrderPlaced, call};

type Event = OrderPlaced;
type Counter = State<u32>;
type Tx<'a> = sqlx::Transaction<'a, sqlx::Sqlite>;

#[on_domain_event("order.placed")]
async fn mutable(mut event: OrderPlaced, State(mut count): State<u32>) {
    event.cents += 1;
    count += 1;
    assert_eq!((event.cents, count), (10, 2));
}

#[on_domain_event("order.placed")]
async fn destructured(OrderPlaced { cents }: OrderPlaced, _: Context, _: Context) {
    assert_eq!(cents, 9);
}

#[on_domain_event("order.placed")]
pub(crate) async fn aliased(_: Event, _: &mut Tx<'_>, _: Counter, _: Context) {}

#[on_domain_event("order.placed")]
async fn reordered(_: Event, _: Context, _: Counter, _: &mut Tx<'static>) {}

/// Has the name of a variable in the generated code.
#[on_domain_event("order.placed")]
async fn invocation(_: Event, _: Context) {}

mod r#type {
    #[outbox_core::on_domain_event(r"order.placed")]
    async fn r#match(r#in: super::Event) {
        assert_eq!(r#in.cents, 9);
    }
}

#[on_domain_event("order.placed")]
#[tracing::instrument(skip(_tx))]
async fn instrumented_inside(event: Event, _tx: &mut Tx<'_>) -> HandlerResult {
    Ok(())
}

#[tracing::instrument(skip(_tx), err)]
#[on_domain_event("order.placed")]
async fn instrumented_outside(event: Event, _tx: &mut Tx<'_>) -> HandlerResult {
    Ok(())
}

#[on_domain_event("order.placed")]
#[cfg(not(test))]
async fn absent(_: NoSuchType) {}

#[cfg(not(test))]
#[on_domain_event("order.placed")]
async fn also_absent(_: NoSuchType) {}

#[on_domain_event("order.placed")]
async fn conditional(_: Event, #[cfg(not(test))] _: &mut NoSuchType, #[cfg(test)] _: &mut Tx<'_>) {}

macro_rules! subscribe {
    ($function:ident, $name:literal, $event:ty, $attempts:expr, $alias:expr) => {
        #[on_domain_event($name, attempts = $attempts, aliases = [$alias])]
        async fn $function(_: $event, _: Context, _: Counter) {}
    };
}
subscribe!(from_a_macro, "order.placed", Event, 2, "old.id");

#[allow(dead_code, non_camel_case_types)]
#[no_implicit_prelude]
mod shadowed {
    type Result = ::outbox_core::HandlerResult;
    struct Option;
    struct Some;
    struct None;
    struct Ok;
    struct String;
    struct bool;
    struct str;
    mod core {}
    mod std {}
    mod outbox_core {}

    #[derive(::outbox_core::DomainEvent)]
    #[domain_event("shadowed")]
    enum Keyed {
        With(#[domain_event(key)] u8),
        Without,
    }

    #[::outbox_core::on_domain_event("order.placed", rate = "1/s", concurrency = 1)]
    async fn prelude(_: super::Event, _: super::Context, _: super::Counter) -> Result {
        Result::Ok(())
    }
}

#[tokio::test]
async fn all_register_and_run() {
    let ids = registered().into_iter().map(|handler| handler.id());
    let ids: Vec<_> = ids.filter(|id| id.starts_with("macros.unusual_handlers.")).collect();
    let names: Vec<_> = ids.iter().map(|id| id.splitn(3, '.').last().unwrap()).collect();
    let expected = [
        "aliased",
        "conditional",
        "destructured",
        "from_a_macro",
        "instrumented_inside",
        "instrumented_outside",
        "invocation",
        "mutable",
        "reordered",
        "shadowed.prelude",
        "type.match",
    ];
    assert_eq!(names, expected);

    let pool = sqlx::SqlitePool::connect(":memory:").await.unwrap();
    let mut tx = pool.begin().await.unwrap();
    let mut states = States::default();
    states.insert(1_u32);
    for id in &ids {
        call(id, &[r#"{"cents": 9}"#], &states, Some(&mut tx)).await.expect(id);
    }
}
