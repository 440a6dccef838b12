//! A handler that a worker of the last release would run wrongly waits until none is alive.
//!
//! A row stands in for that worker here. `tests/upgrade` has the real one.

use outbox_core::{RawEvent, State, on_domain_event};
use outbox_worker::Builder;
use outbox_worker::admin::{HandlerState, JobState, Target};
use serde_json::{Value, json};

use crate::in_process::{Running, Shared, admin, builder};
use crate::support::*;

cases![
    a_backlog_waits_for_the_last_old_worker_and_is_parted_by_tenant: dispatch,
    an_operators_pause_outlasts_the_hold,
    a_deploy_without_the_limit_ends_the_hold,
    the_oldest_protocol_is_restored_with_the_migrations_rows,
    the_limits_show_in_handlers_and_the_catalog,
];

type Payloads = Shared<Vec<String>>;

mod before {
    use super::*;

    #[on_domain_event("hold.due", id = "hold.before", queue = "hold", ordered)]
    async fn deliver(event: RawEvent, payloads: State<Payloads>) {
        payloads.lock().push(event.payload().into());
    }
}

#[on_domain_event(
    "hold.due",
    id = "hold.limited",
    queue = "hold",
    ordered,
    tenant_concurrency = 2,
    tenant_rate = "3000/10s"
)]
async fn deliver(event: RawEvent, payloads: State<Payloads>) {
    payloads.lock().push(event.payload().into());
}

fn worker(outbox: &Outbox, handler: &str, payloads: &Payloads) -> Builder {
    builder(outbox, &[handler]).state(payloads.clone())
}

/// Records `handler`, under the subscription of the other if that one has been recorded.
async fn deploy(outbox: &Outbox, handler: &str, payloads: &Payloads) -> Result<Running> {
    let rename = format!(
        "UPDATE outbox_handler_ids SET name = '{handler}';
         UPDATE outbox_subscriptions SET handler_id = '{handler}'"
    );
    outbox.database().execute(&rename).await?;
    Running::start(worker(outbox, handler, payloads)).await
}

async fn add_old_worker(outbox: &Outbox) -> Result<()> {
    let add = "INSERT INTO outbox_workers (id, service, host, pid, relays, uses_redis, lease_ms, started_at, seen_at)
               VALUES (1, 'old', 'host', 1, FALSE, FALSE, 9000000000000, 0, 0)";
    Ok(outbox.database().execute(add).await?)
}

async fn remove_old_worker(outbox: &Outbox) -> Result<()> {
    Ok(outbox.database().execute("DELETE FROM outbox_workers WHERE id = 1").await?)
}

async fn oldest_protocol(outbox: &Outbox) -> Result<u32> {
    Ok(admin(outbox).status().await?.schema().oldest_protocol())
}

async fn state(outbox: &Outbox) -> Result<HandlerState> {
    Ok(admin(outbox).handlers().await?.first().context("no handler")?.state())
}

async fn a_backlog_waits_for_the_last_old_worker_and_is_parted_by_tenant(
    outbox: &Outbox,
) -> Result<()> {
    let (database, admin, payloads) = (outbox.database(), admin(outbox), Payloads::default());
    deploy(outbox, "hold.before", &payloads).await?.stop().await?;
    add_old_worker(outbox).await?;
    // As the last release relays them: one chunk for the key and one for the rest, of no tenant.
    let [keyed, loose] = database.pick(["{1,2,3,4}", "{5,6,7}"], ["[1,2,3,4]", "[5,6,7]"]);
    let backlog = format!(
        "INSERT INTO outbox_events (event_type, status, processed_at, payload, ordering_key, tenant)
         SELECT 'hold.due', 'dispatched', CURRENT_TIMESTAMP, column1, column2, column3
         FROM (VALUES ('1', 'k', 'a'), ('2', 'k', 'a'), ('3', 'k', 'b'), ('4', 'k', 'a'),
                      ('5', NULL, 'a'), ('6', NULL, NULL), ('7', NULL, 'a')) AS given;
         INSERT INTO outbox_jobs (id, subscription_id, due_at, first_event, last_event, state, ordering_key, events)
         VALUES (25600, 1, 0, 1, 4, 'ready', 'k', '{keyed}'), (51200, 1, 0, 5, 7, 'ready', NULL, '{loose}')"
    );
    database.execute(&backlog).await?;

    deploy(outbox, "hold.limited", &payloads).await?.stop().await?;
    worker(outbox, "hold.limited", &payloads).build().await?.run_until_idle().await?;
    let handlers = admin.handlers().await?;
    assert_eq!((handlers[0].state(), handlers[0].held()), (HandlerState::Held, 7));
    let event = admin.find_events().await?.events()[0].event_id().to_owned();
    assert_eq!(admin.event(&event).await?.handlers()[0].state(), JobState::Held);
    assert_mentions(
        &outbox.cli(["doctor"]).output().await?.stdout,
        &["hold.limited needs protocol 2"],
    );
    assert_eq!(oldest_protocol(outbox).await?, 1);
    assert!(payloads.lock().is_empty());

    // With the queue paused, the chunks can be seen as the release leaves them.
    admin.pause(Target::queue("hold")).await?;
    let running = deploy(outbox, "hold.limited", &payloads).await?;
    remove_old_worker(outbox).await?;
    wait_until("the release", async || Ok(!admin.handlers().await?[0].waits_for_upgrade())).await?;
    let chunks = "SELECT tenant || ' ' || size || ' ' || state FROM outbox_jobs ORDER BY id";
    assert_eq!(
        database.texts(chunks).await?,
        ["a 2 ready", "b 1 blocked", "a 1 blocked", "a 2 ready", " 1 ready"]
    );
    // A claim gives the pieces of a chunk the ids after its own.
    let overlaps =
        "outbox_jobs one, outbox_jobs next WHERE next.id > one.id AND next.id < one.id + one.size";
    assert_eq!((database.count(overlaps).await?, oldest_protocol(outbox).await?), (0, 2));

    admin.resume(Target::queue("hold")).await?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    let mut ran = payloads.lock().clone();
    assert_eq!(ran.len(), 7);
    ran.retain(|payload| payload.as_str() < "5");
    assert_eq!(ran, ["1", "2", "3", "4"]);
    running.stop().await
}

async fn an_operators_pause_outlasts_the_hold(outbox: &Outbox) -> Result<()> {
    add_old_worker(outbox).await?;
    let (admin, payloads) = (admin(outbox), Payloads::default());
    deploy(outbox, "hold.limited", &payloads).await?.stop().await?;
    admin.pause(Target::handler("hold.limited")).await?;
    remove_old_worker(outbox).await?;
    deploy(outbox, "hold.limited", &payloads).await?.stop().await?;
    assert_eq!((state(outbox).await?, oldest_protocol(outbox).await?), (HandlerState::Paused, 2));
    Ok(())
}

async fn a_deploy_without_the_limit_ends_the_hold(outbox: &Outbox) -> Result<()> {
    add_old_worker(outbox).await?;
    let payloads = Payloads::default();
    deploy(outbox, "hold.limited", &payloads).await?.stop().await?;
    assert_eq!(state(outbox).await?, HandlerState::Held);

    let running = deploy(outbox, "hold.before", &payloads).await?;
    let publish = "INSERT INTO outbox_events (event_type, payload) VALUES ('hold.due', '1')";
    outbox.database().execute(publish).await?;
    wait_until("the job to run", async || Ok(*payloads.lock() == ["1"])).await?;
    assert_eq!(oldest_protocol(outbox).await?, 1);
    running.stop().await
}

async fn the_oldest_protocol_is_restored_with_the_migrations_rows(outbox: &Outbox) -> Result<()> {
    add_old_worker(outbox).await?;
    for expected in [1, 2] {
        deploy(outbox, "hold.limited", &Payloads::default()).await?.stop().await?;
        outbox.database().execute("DELETE FROM outbox_migrations").await?;
        outbox.database().migrate().await?;
        assert_eq!(oldest_protocol(outbox).await?, expected);
        remove_old_worker(outbox).await?;
    }
    Ok(())
}

async fn the_limits_show_in_handlers_and_the_catalog(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(AUDITED).await?;
    let listed = outbox.cli(["handlers"]).run().await?.stdout;
    assert_mentions(&listed, &["each tenant: 2 at once, 300/s"]);
    let listed: Value = outbox.cli(["handlers"]).json().await?;
    let moved = element(&listed, "id", "moved")?;
    assert_eq!([&moved["tenant_concurrency"], &moved["tenant_rate_step_ns"]], [2, 3_333_334]);

    let catalog = outbox.command(AUDITED).args(["catalog"]).run().await?.stdout;
    let moved = &serde_json::from_str::<Value>(&catalog)?["operations"]["moved"]["x-handler"];
    assert_eq!([&moved["tenant_concurrency"], &moved["tenant_rate"]], [&json!(2), &json!("300/s")]);
    Ok(())
}
