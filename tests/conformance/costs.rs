//! What a step costs follows its own work, and not what lies beside it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use outbox_core::erase;
use outbox_worker::connect::{Message, SendError, SinkOptions};
use outbox_worker::{Sink, Worker};
use sqlx::postgres::PgSslMode;
use sqlx::{Executor, PgConnection, PgPool};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::in_process::admin;
use crate::lock_width::postgres;
use crate::support::*;

cases![
    erasing_reads_only_the_jobs_near_its_events: postgres_only,
    erasing_finds_its_jobs_in_chunks_of_any_span,
    a_relay_reads_no_more_than_its_batch_of_one_instant: postgres_only,
    a_relay_reads_no_more_than_its_batch_of_a_million: postgres_only heavy release_only,
    a_relay_gets_past_a_held_key_that_fills_its_batch: postgres_only,
    a_claim_reads_none_of_a_full_tenants_backlog: postgres_only,
    starting_takes_as_many_round_trips_for_700_handlers_as_for_two: postgres_only slow,
    a_bulk_discard_goes_in_steps_of_bounded_size: slow,
    pruning_large_payloads_goes_in_steps_of_bounded_size: postgres_only slow,
];

/// The rows and index entries that this session has read from the tables whose names are like
/// `pattern`, and the pages. It is reset only between transactions.
async fn reads(connection: &mut PgConnection, pattern: &str) -> Result<(i64, i64)> {
    let reads = "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint,
                        sum(pg_stat_get_xact_blocks_fetched(oid))::bigint
                 FROM pg_class WHERE relname LIKE $1";
    Ok(sqlx::query_as(reads).bind(pattern).fetch_one(connection).await?)
}

/// The numbers from 1 to `count`, as the table `numbers` with the column `n`.
fn with_numbers(count: u32) -> String {
    format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"
    )
}

async fn erasing_reads_only_the_jobs_near_its_events(outbox: &Outbox) -> Result<()> {
    let seed = "
        INSERT INTO outbox_events (id, event_type, payload, ordering_key, status) OVERRIDING SYSTEM VALUE
        VALUES (1, 'e', '0', 'a', 'dispatched'), (50000, 'e', '0', 'a', 'dispatched');
        INSERT INTO outbox_jobs (subscription_id, due_at, first_event, last_event, events, state)
        SELECT 1, 0, n, n, ARRAY[n], 'ready' FROM generate_series(1, 50000) AS n";
    outbox.database().execute(seed).await?;

    let mut tx = postgres(outbox).begin().await?;
    let (before, _) = reads(&mut tx, "outbox_jobs%").await?;
    assert_eq!(erase(&mut tx, "a").await?, 2);
    tx.execute("SET CONSTRAINTS ALL IMMEDIATE").await?;
    let read = reads(&mut tx, "outbox_jobs%").await?.0 - before;
    tx.commit().await?;
    assert!(read < 100, "it read {read} rows and index entries");
    assert_eq!(outbox.database().count("outbox_jobs").await?, 49_998);
    Ok(())
}

async fn erasing_finds_its_jobs_in_chunks_of_any_span(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    let (own_id, [open, close]) =
        database.pick(("OVERRIDING SYSTEM VALUE", ['{', '}']), ("", ['[', ']']));
    let mut seed = format!(
        "INSERT INTO outbox_events (id, event_type, payload, ordering_key, status) {own_id}
         VALUES (100000, 'e', '0', 'a', 'dispatched');"
    );
    let others = [1, 79_999, 80_000, 99_999, 100_001, 120_000, 120_001, 900_000];
    for (id, other) in others.into_iter().enumerate() {
        let (first, last) = (other.min(100_000), other.max(100_000));
        seed += &format!(
            "INSERT INTO outbox_jobs (id, subscription_id, due_at, first_event, last_event, events, state)
             VALUES ({id}, 1, 0, {first}, {last}, '{open}{first},{last}{close}', 'ready');"
        );
    }
    database.execute(&seed).await?;

    assert_eq!(admin(outbox).erase("a").await?, 1);
    let left = database.texts("SELECT CAST(events AS text) FROM outbox_jobs ORDER BY id").await?;
    assert_eq!(left, others.map(|other| format!("{open}{other}{close}")));
    Ok(())
}

/// One call of the relay. With an ordered handler, its batch is 160 events.
async fn relay(connection: &mut PgConnection) -> Result<Option<i64>> {
    let relay = "SELECT relayed FROM outbox_v2_relay(0, 10, 0, '{}')";
    Ok(sqlx::query_scalar(relay).fetch_one(connection).await?)
}

async fn a_relay_reads_no_more_than_its_batch_of_one_instant(outbox: &Outbox) -> Result<()> {
    relay_among(outbox, 20_000).await
}

async fn a_relay_reads_no_more_than_its_batch_of_a_million(outbox: &Outbox) -> Result<()> {
    relay_among(outbox, 1_000_000).await
}

async fn relay_among(outbox: &Outbox, events: u32) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    let seed = format!(
        "INSERT INTO outbox_events (event_type, payload, created_at)
         SELECT 'fixture.basic', '0', now() FROM generate_series(1, {events})"
    );
    outbox.database().execute(&seed).await?;

    let mut tx = postgres(outbox).begin().await?;
    let before = reads(&mut tx, "outbox_events_pending").await?;
    assert_eq!(relay(&mut tx).await?, Some(160));
    let after = reads(&mut tx, "outbox_events_pending").await?;
    let (entries, pages) = (after.0 - before.0, after.1 - before.1);
    assert!(entries <= 2 * 160 && pages < 20, "it read {entries} index entries in {pages} pages");
    Ok(tx.commit().await?)
}

async fn a_claim_reads_none_of_a_full_tenants_backlog(outbox: &Outbox) -> Result<()> {
    let seed = format!(
        "INSERT INTO outbox_jobs (subscription_id, tenant, due_at, first_event, last_event, events, state)
         {} SELECT s.id, CASE WHEN n = 20000 THEN 'small' ELSE 'full' END, n, n, n, ARRAY[n], 'ready'
         FROM numbers, outbox_subscriptions s WHERE handler_id = 'basic';
         UPDATE outbox_jobs SET due_at = due_at WHERE first_event IN (1, 20000);
         UPDATE outbox_subscriptions SET tenant_concurrency = 2 WHERE handler_id = 'basic'",
        with_numbers(20_000)
    );
    let mut worker = outbox.worker(WORKER).env("OUTBOX_QUEUE", "mail").start().await?;
    outbox.database().execute(&seed).await?;

    let claim = "
        SELECT chunk_tenant FROM outbox_v2_claim(0, (SELECT id FROM outbox_workers), 1, (
            SELECT jsonb_build_array(jsonb_build_object(
                'subscription', id, 'jobs', 32, 'max_chunk', 1, 'max_keyed_chunk', 1, 'since', 0))
            FROM outbox_subscriptions WHERE handler_id = 'basic'), false)
        WHERE chunk IS NOT NULL";
    let mut tx = postgres(outbox).begin().await?;
    let before = reads(&mut tx, "outbox_jobs%").await?;
    let tenants: Vec<String> = sqlx::query_scalar(claim).fetch_all(&mut *tx).await?;
    let entries = reads(&mut tx, "outbox_jobs%").await?.0 - before.0;
    assert_eq!(tenants, ["full", "full", "small"]);
    assert!(entries < 50, "it read {entries} rows and index entries");
    assert!(worker.is_running()?);
    Ok(tx.rollback().await?)
}

async fn a_relay_gets_past_a_held_key_that_fills_its_batch(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    let keys = [["a"; 400].as_slice(), &["b"; 400], &["c"; 3]].concat();
    outbox.publish_all(keys.iter().map(|key| keyed(key, Script::new("any")))).await?;
    let mut holder = postgres(outbox).begin().await?;
    holder.execute("SELECT FROM outbox_events WHERE id IN (1, 402) FOR UPDATE").await?;

    assert_eq!(relay(&mut *postgres(outbox).acquire().await?).await?, Some(4));
    let relayed =
        "SELECT ordering_key::text FROM outbox_events WHERE status = 'dispatched' ORDER BY id";
    assert_eq!(outbox.database().texts(relayed).await?, ["b", "c", "c", "c"]);
    Ok(holder.rollback().await?)
}

struct Nowhere;

impl Sink for Nowhere {
    async fn send(&self, messages: &[Message]) -> Vec<Result<(), SendError>> {
        messages.iter().map(|_| Ok(())).collect()
    }
}

/// Passes one connection on to the server, and counts the times that it says "ready for a query".
async fn count_answers(
    mut client: TcpStream,
    server: (String, u16),
    count: &AtomicUsize,
) -> Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let answers = async {
        loop {
            let mut message = vec![0; 5];
            from_server.read_exact(&mut message).await?;
            let length = u32::from_be_bytes(message[1..].try_into()?);
            message.resize(usize::try_from(length)? + 1, 0);
            from_server.read_exact(&mut message[5..]).await?;
            count.fetch_add(usize::from(message[0] == b'Z'), Ordering::Relaxed);
            to_client.write_all(&message).await?;
        }
    };
    tokio::select! {
        ended = tokio::io::copy(&mut from_client, &mut to_server) => Ok(ended.map(drop)?),
        failed = answers => failed,
    }
}

async fn starting_takes_as_many_round_trips_for_700_handlers_as_for_two(
    outbox: &Outbox,
) -> Result<()> {
    let (listener, count) =
        (TcpListener::bind("127.0.0.1:0").await?, Arc::new(AtomicUsize::new(0)));
    let direct = (*postgres(outbox).connect_options()).clone();
    let server = (direct.get_host().to_owned(), direct.get_port());
    let counted =
        direct.host("127.0.0.1").port(listener.local_addr()?.port()).ssl_mode(PgSslMode::Disable);
    let counter = Arc::clone(&count);
    let proxy = tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (server, counter) = (server.clone(), Arc::clone(&counter));
            tokio::spawn(async move { count_answers(client, server, &counter).await });
        }
    });
    let round_trips = async |service: &str, handlers: usize, queue: &str| {
        let pool = PgPool::connect_lazy_with(counted.clone());
        let mut builder = Worker::builder(pool).service(service).handlers([""; 0]);
        for number in 0..handlers {
            let id = format!("{service}.sink{number}");
            let takes = if number % 2 == 0 { id.clone() } else { format!("{id}.*") };
            builder = builder.sink(SinkOptions::new(id, [takes]).queue(queue), Nowhere);
        }
        let before = count.load(Ordering::Relaxed);
        drop(builder.build().await?);
        anyhow::Ok(count.load(Ordering::Relaxed) - before)
    };

    // The first start, one that changes every handler, and one that changes none.
    for queue in ["first", "second", "second"] {
        let (few, many) =
            (round_trips("few", 2, queue).await?, round_trips("many", 700, queue).await?);
        // A pool pings the connections that it gets back, in its own time.
        assert!(many <= few + 5, "{few} round trips for 2 handlers, and {many} for 700");
    }
    proxy.abort();
    assert_eq!(outbox.database().count("outbox_routes").await?, 702);
    assert_eq!(outbox.database().count("outbox_subscriptions WHERE queue = 'second'").await?, 702);
    Ok(())
}

async fn a_bulk_discard_goes_in_steps_of_bounded_size(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    let seed = format!(
        "{} INSERT INTO outbox_events (event_type, payload) SELECT 'fixture.basic', '0' FROM numbers",
        with_numbers(12_000)
    );
    outbox.database().execute(&seed).await?;
    outbox.cli(["relay"]).drain().await?;
    outbox.database().execute("UPDATE outbox_jobs SET state = 'dead'").await?;

    let mut steps = Vec::new();
    admin(outbox).dead_jobs().discard().on_progress(|jobs| steps.push(jobs)).await?;
    assert_eq!(steps, [10_000, 12_000]);
    Ok(())
}

async fn pruning_large_payloads_goes_in_steps_of_bounded_size(outbox: &Outbox) -> Result<()> {
    let seed = "
        INSERT INTO outbox_events (event_type, payload, status, created_at, processed_at)
        SELECT 'old', repeat('0', 8 << 20), 'dispatched', '2020-01-01', '2020-01-01' FROM generate_series(1, 5);
        CREATE TABLE steps (step serial, events bigint);
        CREATE FUNCTION note_step() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO steps (events) SELECT count(*) FROM deleted; RETURN NULL; END';
        CREATE TRIGGER note_step AFTER DELETE ON outbox_events REFERENCING OLD TABLE AS deleted
            FOR EACH STATEMENT EXECUTE FUNCTION note_step()";
    outbox.database().execute(seed).await?;
    outbox.worker(WORKER).drain().await?;
    let steps = outbox.database().texts("SELECT events::text FROM steps ORDER BY step").await?;
    assert_eq!(steps, ["2", "2", "1"]);
    Ok(())
}
