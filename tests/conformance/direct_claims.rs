//! A relay makes a few jobs as its own worker's, but only those that a claim would have got.

use serde_json::json;
use sqlx::{AssertSqlSafe, Executor};

use crate::lock_width::postgres;
use crate::support::*;

cases![
    every case: postgres_only;
    pauses_limits_and_keys_hold_and_a_worker_gets_no_more_than_it_has_room_for,
    an_idle_worker_starts_a_job_without_a_claim: dispatch,
];

async fn pauses_limits_and_keys_hold_and_a_worker_gets_no_more_than_it_has_room_for(
    outbox: &Outbox,
) -> Result<()> {
    let setup = "
        INSERT INTO outbox_subscriptions (handler_id, job_name, service, queue, attempts, backoff_ms, timeout_ms, ordered)
        VALUES ('h', 'h', 's', 'q', 1, 1, 1, false);
        INSERT INTO outbox_routes (event_type, subscription_id, since) VALUES ('e', 1, 0);
        INSERT INTO outbox_workers (id, service, host, pid, relays, uses_redis, lease_ms, started_at, seen_at, protocol)
        VALUES (7, 's', 'host', 1, true, false, 1, 1, 1, 2);
        INSERT INTO outbox_events (event_type, payload, ordering_key, tenant)
        VALUES ('e', '0', 'a', 'acme'), ('e', '0', 'a', 'acme'), ('e', '0', 'b', 'acme')";
    outbox.database().execute(setup).await?;
    let behind_its_key = "
        UPDATE outbox_subscriptions SET ordered = true;
        INSERT INTO outbox_jobs (subscription_id, due_at, first_event, last_event, events, state, ordering_key)
        VALUES (1, 0, 0, 0, '{0}', 'dead', 'b')";
    let two_tenants = "UPDATE outbox_events SET tenant = 'globex' WHERE ordering_key = 'b';";
    let one_is_paused =
        format!("{two_tenants} INSERT INTO outbox_paused_tenants VALUES ('acme', 0)");
    let three_tenants = "UPDATE outbox_events SET tenant = id";
    // There is room for two transactions.
    for (change, room, transactional, claimed) in [
        ("", 3, &[][..], 3),
        ("", 2, &[], 0),
        ("", 3, &[1], 0),
        (two_tenants, 3, &[1], 1),
        (three_tenants, 3, &[1], 0),
        (three_tenants, 3, &[], 3),
        (&one_is_paused, 3, &[], 1),
        ("DELETE FROM outbox_workers", 3, &[], 0),
        ("UPDATE outbox_subscriptions SET paused = true", 3, &[], 0),
        ("INSERT INTO outbox_paused_queues VALUES ('q')", 3, &[], 0),
        ("INSERT INTO outbox_paused_tenants VALUES ('acme', 0)", 3, &[], 0),
        ("INSERT INTO outbox_paused_tenants VALUES ('acme', 1)", 3, &[], 0),
        ("INSERT INTO outbox_paused_tenants VALUES ('globex', 0)", 3, &[], 3),
        ("UPDATE outbox_subscriptions SET concurrency = 9", 3, &[], 0),
        ("UPDATE outbox_subscriptions SET rate_step_ns = 1", 3, &[], 0),
        ("UPDATE outbox_subscriptions SET tenant_concurrency = 9", 3, &[], 0),
        ("UPDATE outbox_subscriptions SET tenant_rate_step_ns = 1", 3, &[], 0),
        ("UPDATE outbox_subscriptions SET ordered = true", 3, &[], 1),
        (behind_its_key, 3, &[], 0),
    ] {
        let mut tx = postgres(outbox).begin().await?;
        tx.execute(AssertSqlSafe(change)).await?;
        let claim = json!({
            "worker": 7, "generation": 1, "jobs": room, "transactions": 2,
            "subscriptions": [1], "transactional": transactional
        });
        let relay = sqlx::query("SELECT FROM outbox_v2_relay(0, 10, 0, '{}', $1)");
        tx.execute(relay.bind(claim.to_string())).await?;
        let jobs = "SELECT coalesce(sum(size) FILTER (WHERE state = 'running' AND owner = 7), 0)::bigint, sum(size)::bigint
                    FROM outbox_jobs WHERE state <> 'dead'";
        let jobs: (i64, i64) = sqlx::query_as(jobs).fetch_one(&mut *tx).await?;
        assert_eq!(jobs, (claimed, 3), "{change} with room for {room}, and {transactional:?}");
        tx.rollback().await?;
    }
    Ok(())
}

async fn an_idle_worker_starts_a_job_without_a_claim(outbox: &Outbox) -> Result<()> {
    let keep_ready = "
        CREATE FUNCTION change_nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER no_claims BEFORE UPDATE OF state ON outbox_jobs
        FOR EACH ROW WHEN (NEW.state = 'running') EXECUTE FUNCTION change_nothing()";
    outbox.database().execute(keep_ready).await?;
    let _worker = outbox.worker(WORKER).start().await?;
    // One that comes while the worker is still looking round is left for a claim.
    wait_until("a job to be made as running, and so to end", async || {
        outbox.database().execute("DELETE FROM outbox_jobs").await?;
        outbox.publish(basic("a")).await?;
        outbox.wait_for_status("it to be relayed", |now| now.events.pending == 0).await?;
        Ok(outbox.database().count("outbox_jobs WHERE state = 'ready'").await? == 0)
    })
    .await?;
    outbox.journal().wait_for(Phase::Succeeded, "basic", "a").await.map(drop)
}
