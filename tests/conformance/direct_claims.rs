//! A relay makes a few jobs as its own worker's, but only those that a claim would have got.

use serde_json::json;
use sqlx::{AssertSqlSafe, Executor};

use crate::lock_width::postgres;
use crate::support::*;

cases![
    every case: postgres_only;
    pauses_limits_and_keys_hold_and_a_worker_gets_no_more_than_it_has_room_for,
    a_lone_event_gets_the_jobs_that_it_would_in_a_batch,
    a_pause_that_comes_while_the_relay_waits_for_a_key_holds,
    an_idle_worker_starts_a_job_without_a_claim: dispatch,
];

/// The worker 7, and the subscription 1 to the type `e`.
const SETUP: &str = "
    INSERT INTO outbox_subscriptions (handler_id, job_name, service, queue, attempts, backoff_ms, timeout_ms, ordered)
    VALUES ('h', 'h', 's', 'q', 1, 1, 1, false);
    INSERT INTO outbox_routes (event_type, subscription_id, since) VALUES ('e', 1, 0);
    INSERT INTO outbox_workers (id, service, host, pid, relays, uses_redis, lease_ms, started_at, seen_at, protocol)
    VALUES (7, 's', 'host', 1, true, false, 1, 1, 1, 2)";

async fn pauses_limits_and_keys_hold_and_a_worker_gets_no_more_than_it_has_room_for(
    outbox: &Outbox,
) -> Result<()> {
    let events = "INSERT INTO outbox_events (event_type, payload, ordering_key, tenant)
                  VALUES ('e', '0', 'a', 'acme'), ('e', '0', 'a', 'acme'), ('e', '0', 'b', 'acme')";
    outbox.database().execute(&format!("{SETUP}; {events}")).await?;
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

async fn a_lone_event_gets_the_jobs_that_it_would_in_a_batch(outbox: &Outbox) -> Result<()> {
    let second_handler_and_event = "
        INSERT INTO outbox_subscriptions (handler_id, job_name, service, queue, attempts, backoff_ms, timeout_ms, ordered)
        VALUES ('i', 'i', 's', 'r', 2, 3, 4, true);
        INSERT INTO outbox_routes (event_type, subscription_id, since) VALUES ('e', 2, 0);
        INSERT INTO outbox_events (event_type, payload, ordering_key, tenant, priority) VALUES ('e', '0', 'a', 'acme', 1)";
    outbox.database().execute(&format!("{SETUP}; {second_handler_and_event}")).await?;
    let earlier_job = |key| {
        format!(
            "INSERT INTO outbox_jobs (subscription_id, due_at, first_event, last_event, events, state, ordering_key)
             VALUES (2, 0, 0, 0, '{{0}}', 'dead', '{key}')"
        )
    };
    let room = json!({"worker": 7, "generation": 1, "jobs": 2, "transactions": 1, "subscriptions": [1, 2], "transactional": [1]});
    let mut cases = Vec::from_iter(
        [
            ("", 2),
            ("UPDATE outbox_events SET ordering_key = NULL, tenant = NULL, priority = NULL", 2),
            ("UPDATE outbox_events SET event_type = 'unhandled'", 0),
            ("UPDATE outbox_events SET event_type = 'unhandled', allow_unhandled = true", 0),
            ("DELETE FROM outbox_workers", 0),
            ("UPDATE outbox_subscriptions SET paused = true WHERE id = 1", 1),
            ("INSERT INTO outbox_paused_queues VALUES ('q')", 1),
            ("INSERT INTO outbox_paused_tenants VALUES ('acme', 0)", 0),
            ("INSERT INTO outbox_paused_tenants VALUES ('acme', 2)", 1),
            ("INSERT INTO outbox_paused_tenants VALUES ('globex', 0)", 2),
            ("UPDATE outbox_subscriptions SET concurrency = 9 WHERE id = 1", 1),
            ("UPDATE outbox_subscriptions SET rate_step_ns = 1 WHERE id = 1", 1),
            ("UPDATE outbox_subscriptions SET tenant_concurrency = 9 WHERE id = 1", 1),
            ("UPDATE outbox_subscriptions SET tenant_rate_step_ns = 1 WHERE id = 1", 1),
            ("UPDATE outbox_routes SET event_type = 'e*', prefix = 'e' WHERE subscription_id = 2", 2),
            (&earlier_job("a"), 1),
            (&earlier_job("b"), 2),
        ]
        .map(|(change, running)| (change.to_owned(), room.clone(), running)),
    );
    for (field, value, running) in [
        ("jobs", json!(1), 0),
        ("subscriptions", json!([2]), 1),
        ("transactional", json!([1, 2]), 0),
    ] {
        let mut claim = room.clone();
        claim[field] = value;
        cases.push((String::new(), claim, running));
    }

    let companion = "INSERT INTO outbox_events (event_type, payload, allow_unhandled) VALUES ('other', '0', true)";
    for (change, claim, running) in cases {
        let alone = relayed(outbox, &change, &claim).await?;
        let in_a_batch = relayed(outbox, &format!("{change}; {companion}"), &claim).await?;
        assert_eq!(alone, in_a_batch, "{change} with {claim}");
        assert_eq!(alone.matches("running").count(), running, "{change} with {claim}: {alone}");
    }
    Ok(())
}

/// The first event's status, its jobs and what the worker is told of them, without times and ids. It is rolled back.
async fn relayed(outbox: &Outbox, change: &str, claim: &serde_json::Value) -> Result<String> {
    let mut tx = postgres(outbox).begin().await?;
    tx.execute(AssertSqlSafe(change)).await?;
    let relay = "
        SELECT jsonb_build_array(
            subscriptions,
            ARRAY(SELECT policy FROM jsonb_array_elements(claimed::jsonb -> 1) AS policy,
                                     jsonb_array_elements(claimed::jsonb -> 2) AS chunk
                  WHERE policy -> 0 = chunk -> 0 ORDER BY 1),
            ARRAY(SELECT chunk - 1 FROM jsonb_array_elements(claimed::jsonb -> 2) AS chunk ORDER BY 1),
            (claimed::jsonb #> '{3, 0}') - 'relayed_at')::text
        FROM outbox_v2_relay(0, 10, 0, '{}', $1)";
    let told: String =
        sqlx::query_scalar(relay).bind(claim.to_string()).fetch_one(&mut *tx).await?;
    let rows = "
        SELECT jsonb_build_array(status, last_error, ARRAY(
            SELECT to_jsonb(j) - '{id, due_at, relayed_at}'::text[] FROM outbox_jobs j
            WHERE due_at = outbox_ms(processed_at) AND relayed_at = due_at ORDER BY subscription_id))::text
        FROM outbox_events WHERE id = 1";
    let stored: String = sqlx::query_scalar(rows).fetch_one(&mut *tx).await?;
    tx.rollback().await?;
    Ok(told + &stored)
}

async fn a_pause_that_comes_while_the_relay_waits_for_a_key_holds(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    database.execute(&format!("{SETUP}; UPDATE outbox_subscriptions SET ordered = true")).await?;
    let claim = json!({"worker": 7, "generation": 1, "jobs": 9, "transactions": 0, "subscriptions": [1], "transactional": []});
    for events in [1, 2] {
        let start_over = format!(
            "DELETE FROM outbox_paused_tenants; DELETE FROM outbox_jobs;
             INSERT INTO outbox_events (event_type, payload, ordering_key, tenant)
             SELECT 'e', '0', key, 'acme' FROM generate_series(1, {events}) AS key"
        );
        database.execute(&start_over).await?;
        let mut holder = postgres(outbox).begin().await?;
        holder.execute("SELECT outbox_v2_lock_keys('{1}')").await?;
        let relay = format!("SELECT FROM outbox_v2_relay(0, 10, 0, '{{}}', '{claim}')");
        let pause = async {
            let waiting =
                "pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
            wait_until("the relay to wait", async || Ok(database.count(waiting).await? == 1))
                .await?;
            holder.execute("INSERT INTO outbox_paused_tenants VALUES ('acme', 0)").await?;
            anyhow::Ok(holder.commit().await?)
        };
        tokio::try_join!(async { Ok(database.execute(&relay).await?) }, pause)?;
        assert_eq!(database.texts("SELECT state FROM outbox_jobs").await?, vec!["ready"; events]);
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
