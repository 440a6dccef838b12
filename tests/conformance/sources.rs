//! `Source`: bringing another system's messages in as events.

use std::collections::VecDeque;
use std::time::Instant;

use outbox_core::{HandlerResult, RawEvent, State, on_domain_event};
use outbox_worker::admin::Page;
use outbox_worker::connect::{BoxError, Received};
use outbox_worker::{Builder, ErrorKind, Source};
use serde_json::{Value, json};
use sqlx::{Postgres, Sqlite, Transaction};
use tokio::sync::watch;

use crate::in_process::{Running, Shared, admin, builder};
use crate::support::*;

cases![
    all_of_a_message_reaches_the_handler,
    a_backlog_is_handled_in_the_order_received: dispatch,
    repeats_are_dropped_by_source_and_id,
    nothing_is_acknowledged_before_it_is_committed,
    a_message_that_comes_again_takes_effect_once,
    a_failing_source_backs_off_and_recovers,
    a_source_that_recovers_in_silence_is_ready_again,
    unreadable_messages_are_kept_and_block_nothing,
    a_source_that_panics_ends_the_worker: sqlite_only,
    bad_names_are_refused: sqlite_only,
];

const NOTED: &str = "inbound.noted";

/// What `receive` gives next. With no delivery left, it waits.
type Delivery = Result<Vec<Received>, &'static str>;

#[derive(Default)]
struct Queue {
    deliveries: VecDeque<Delivery>,
    receives: Vec<Instant>,
    acknowledgements: usize,
    /// This many acknowledgements fail.
    failures_left: usize,
}

#[derive(Clone, Default)]
struct Broker {
    queue: Shared<Queue>,
    arrivals: watch::Sender<()>,
}

impl Broker {
    fn with(deliveries: impl IntoIterator<Item = Delivery>) -> Self {
        let broker = Self::default();
        broker.queue.lock().deliveries.extend(deliveries);
        broker
    }

    fn deliver(&self, messages: Vec<Received>) {
        self.queue.lock().deliveries.push_back(Ok(messages));
        self.arrivals.send_replace(());
    }

    fn acknowledgements(&self) -> usize {
        self.queue.lock().acknowledgements
    }

    async fn acknowledged(&self, times: usize) -> Result<()> {
        wait_until("the acknowledgement", async || Ok(self.acknowledgements() >= times)).await
    }
}

impl Source for Broker {
    async fn receive(&mut self) -> Result<Vec<Received>, BoxError> {
        self.queue.lock().receives.push(Instant::now());
        let mut arrivals = self.arrivals.subscribe();
        loop {
            if let Some(delivery) = self.queue.lock().deliveries.pop_front() {
                return Ok(delivery?);
            }
            arrivals.changed().await?;
        }
    }

    async fn acknowledge(&mut self) -> Result<(), BoxError> {
        let mut queue = self.queue.lock();
        if queue.failures_left > 0 {
            queue.failures_left -= 1;
            return Err("the connection was reset".into());
        }
        queue.acknowledgements += 1;
        Ok(())
    }
}

type Seen = Shared<Vec<RawEvent>>;

#[on_domain_event("inbound.noted", id = "sources.note", queue = "sources", ordered)]
async fn note(event: RawEvent, State(seen): State<Seen>) -> HandlerResult {
    seen.lock().push(event);
    Ok(())
}

const EFFECT: &str = "INSERT INTO effects VALUES ($1)";

#[on_domain_event("inbound.noted", id = "sources.postgres", queue = "sources")]
async fn on_postgres(event: RawEvent, tx: &mut Transaction<'_, Postgres>) -> HandlerResult {
    sqlx::query(EFFECT).bind(event.payload()).execute(&mut **tx).await?;
    Ok(())
}

#[on_domain_event("inbound.noted", id = "sources.sqlite", queue = "sources")]
async fn on_sqlite(event: RawEvent, tx: &mut Transaction<'_, Sqlite>) -> HandlerResult {
    sqlx::query(EFFECT).bind(event.payload()).execute(&mut **tx).await?;
    Ok(())
}

/// Its id and its payload are both the number.
fn numbered(number: usize) -> Received {
    Received::new(number.to_string(), NOTED, number.to_string())
}

fn noting(outbox: &Outbox, broker: &Broker, seen: &Seen) -> Builder {
    builder(outbox, &["sources.note"]).state(seen.clone()).source("broker", broker.clone())
}

/// Runs a worker until all the deliveries are acknowledged and handled.
async fn handle(outbox: &Outbox, deliveries: Vec<Vec<Received>>) -> Result<Vec<RawEvent>> {
    let (count, seen) = (deliveries.len(), Seen::default());
    let broker = Broker::with(deliveries.into_iter().map(Ok));
    let worker = Running::start(noting(outbox, &broker, &seen)).await?;
    broker.acknowledged(count).await?;
    outbox.settled().await?;
    worker.stop().await?;
    Ok(seen.lock().clone())
}

fn payloads(events: &[RawEvent]) -> Vec<&str> {
    events.iter().map(RawEvent::payload).collect()
}

async fn all_of_a_message_reaches_the_handler(outbox: &Outbox) -> Result<()> {
    let payload = " {\"b\" : 1.10, \"a\": \"é \\u0000\"}\n";
    let full = Received::new("full", NOTED, payload).key("order-7").version(3);
    let full = full.header("region", "eu").header("odd", "\0\"é");
    let full = full.tenant("acme").correlation_id("request-1").causation_id("event-0");
    let seen = handle(outbox, vec![vec![full, numbered(1).tenant("")]]).await?;

    let find = |payload| seen.iter().find(|event| event.payload() == payload).context(payload);
    let (full, bare) = (find(payload)?, find("1")?);
    assert_eq!((full.event_type(), full.key(), full.version()), (NOTED, Some("order-7"), 3));
    assert_eq!(Vec::from_iter(full.headers()), [("odd", "\0\"é"), ("region", "eu")]);
    assert_eq!((full.correlation_id(), full.causation_id()), ("request-1", Some("event-0")));
    assert_eq!((full.tenant(), bare.tenant()), (Some("acme"), None));
    assert_eq!((bare.key(), bare.version(), bare.headers().count()), (None, 1, 0));
    assert_eq!((bare.correlation_id(), bare.causation_id()), (bare.id(), None));
    Ok(())
}

/// The first delivery is more than one transaction stores.
async fn a_backlog_is_handled_in_the_order_received(outbox: &Outbox) -> Result<()> {
    let of_one_key = |numbers: std::ops::Range<_>| numbers.map(|n| numbered(n).key("k")).collect();
    let seen = handle(outbox, vec![of_one_key(0..1010), of_one_key(1010..1020)]).await?;

    assert_eq!(payloads(&seen), Vec::from_iter((0..1020).map(|number| number.to_string())));
    Ok(())
}

async fn repeats_are_dropped_by_source_and_id(outbox: &Outbox) -> Result<()> {
    let changed = Received::new("1", NOTED, "\"changed\"");
    let deliveries = vec![vec![numbered(1), numbered(1)], vec![changed]];
    assert_eq!(payloads(&handle(outbox, deliveries).await?), ["1"]);
    assert_eq!(payloads(&handle(outbox, vec![vec![numbered(1), numbered(2)]]).await?), ["2"]);

    let other = Broker::with([Ok(vec![numbered(1)])]);
    let worker = Running::start(builder(outbox, &[]).source("other", other.clone())).await?;
    other.acknowledged(1).await?;
    assert_eq!(outbox.database().count("outbox_events").await?, 3);
    worker.stop().await
}

async fn nothing_is_acknowledged_before_it_is_committed(outbox: &Outbox) -> Result<()> {
    let (database, broker) = (outbox.database(), Broker::default());
    let worker = Running::start(noting(outbox, &broker, &Seen::default())).await?;
    // It holds SQLite's write lock. On Postgres, the insert waits for its dedupe key.
    let mut rival = database.begin().await?;
    outbox_core::publish_raw(rival.open(), NOTED, "0").dedupe_key("broker:2").await?;
    broker.deliver(vec![numbered(1), numbered(2)]);
    wait_until("the delivery", async || Ok(broker.queue.lock().deliveries.is_empty())).await?;
    let is_waiting = async || Ok(broker.acknowledgements() == 0);
    holds_for(Duration::from_millis(500), "nothing is acknowledged", is_waiting).await?;

    rival.rollback().await?;
    broker.acknowledged(1).await?;
    assert_eq!(database.texts("SELECT payload FROM outbox_events ORDER BY id").await?, ["1", "2"]);
    worker.stop().await
}

async fn a_message_that_comes_again_takes_effect_once(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    database.execute("CREATE TABLE effects (payload text)").await?;
    let effects = async || database.texts("SELECT payload FROM effects ORDER BY payload").await;
    let broker = Broker::with([Ok(vec![numbered(1), numbered(2)])]);
    broker.queue.lock().failures_left = 1;
    let handler = database.pick("sources.postgres", "sources.sqlite");
    let worker =
        Running::start(builder(outbox, &[handler]).source("broker", broker.clone())).await?;
    wait_until("the effects", async || Ok(effects().await? == ["1", "2"])).await?;
    assert_eq!(broker.acknowledgements(), 0);

    broker.deliver(vec![numbered(1), numbered(2), numbered(3)]);
    broker.acknowledged(1).await?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(effects().await?, ["1", "2", "3"]);
    worker.stop().await
}

async fn a_failing_source_backs_off_and_recovers(outbox: &Outbox) -> Result<()> {
    let (broker, seen) = (Broker::with(vec![Err("no connection"); 10_000]), Seen::default());
    let worker =
        Running::start(noting(outbox, &broker, &seen).lease(Duration::from_secs(4))).await?;
    wait_until("five tries", async || Ok(broker.queue.lock().receives.len() >= 5)).await?;
    let receives = broker.queue.lock().receives.clone();
    // A slow machine only makes the pause longer.
    assert!(receives[4] - receives[3] >= Duration::from_millis(100), "{receives:?}");
    wait_until("the worker not to be ready", async || Ok(!worker.health.is_ready())).await?;

    broker.queue.lock().deliveries = [Ok(Vec::new()), Ok(vec![numbered(1)])].into();
    wait_until("the message", async || Ok(payloads(&seen.lock()) == ["1"])).await?;
    wait_until("the worker to be ready", async || Ok(worker.health.is_ready())).await?;
    worker.stop().await
}

/// No message comes after the errors, so no call succeeds to show that they are over.
async fn a_source_that_recovers_in_silence_is_ready_again(outbox: &Outbox) -> Result<()> {
    let broker = Broker::with([Ok(vec![numbered(1)])]);
    broker.queue.lock().deliveries.extend(vec![Err("no connection"); 10_000]);
    broker.queue.lock().failures_left = 1;
    let receiving = builder(outbox, &[]).source("broker", broker.clone());
    let worker = Running::start(receiving.lease(Duration::from_secs(2))).await?;
    wait_until("the errors to make the worker not ready", async || {
        Ok(broker.queue.lock().receives.len() >= 5 && !worker.health.is_ready())
    })
    .await?;

    broker.queue.lock().deliveries.clear();
    wait_until("the worker to be ready", async || Ok(worker.health.is_ready())).await?;
    worker.stop().await
}

async fn unreadable_messages_are_kept_and_block_nothing(outbox: &Outbox) -> Result<()> {
    let large = format!("\"{}\"", "x".repeat(8 << 20));
    let plain = |id: &str| Received::new(id, NOTED, "0");
    let text = Received::new("text", NOTED, "not\0JSON").key("k").version(2).header("a", "b");
    let unreadable = [
        (text.correlation_id("request").causation_id("cause").tenant("acme"), "JSON"),
        (Received::new("bytes", NOTED, *b"\"\xff\\\0\""), "UTF-8"),
        (Received::new("large", NOTED, large.clone()), "limit"),
        (Received::new("empty", NOTED, ""), "JSON"),
        (Received::new("job", "bullmq:mail", "0"), "type"),
        (Received::new("own", "outbox:unreadable", "0"), "type"),
        (Received::new("colon", "urn:order", "0"), "`:`"),
        (Received::new("pattern", "inbound.*", "0"), "pattern"),
        (plain("key").key("a\0b"), "its key"),
        (plain("version").version(0), "its version"),
        (plain("headers").header("name", "x".repeat(8 << 10)), "its headers"),
        (plain("lineage").correlation_id("x".repeat(513)), "its correlation id"),
        (Received::unreadable("foreign", "<xml/>", "no ce_type\0header"), "no ce_type"),
    ];
    let repeated: Vec<_> = unreadable.iter().map(|(message, _)| message.clone()).collect();
    let without_ids = [(plain(""), "its id"), (plain(&"x".repeat(512)), "its id")];
    let (messages, causes): (Vec<_>, Vec<_>) = unreadable.into_iter().chain(without_ids).unzip();
    let mixed = [vec![numbered(1).key("k")], messages, vec![numbered(2).key("k")]].concat();
    assert_eq!(payloads(&handle(outbox, vec![mixed, repeated]).await?), ["1", "2"]);

    let sql = "SELECT payload FROM outbox_events WHERE status = 'dead' ORDER BY id";
    let kept: Vec<Value> = (outbox.database().texts(sql).await?.iter())
        .map(|payload| serde_json::from_str(payload))
        .collect::<Result<_, _>>()?;
    assert_eq!(kept.len(), causes.len());
    for (event, cause) in kept.iter().zip(causes) {
        assert_mentions(event["cause"].as_str().unwrap_or_default(), &[cause]);
    }
    let whole = json!({
        "source": "broker", "id": "text", "type": NOTED, "key": "k", "version": 2, "tenant": "acme",
        "correlation_id": "request", "causation_id": "cause", "headers": { "a": "b" },
        "body": "not\0JSON", "cause": kept[0]["cause"],
    });
    assert_eq!(kept[0], whole);
    assert_eq!(kept[1]["escaped_body"], r#"\"\xff\\\x00\""#);
    assert!(kept[2]["body"] == large, "the large body was not kept whole");

    let dead = admin(outbox).dead_events().list(Page::new(0, 100)).await?;
    assert_eq!(dead.len(), kept.len());
    for event in dead {
        assert_eq!(event.event_type(), "outbox:unreadable");
        assert_mentions(event.error(), &["a message from broker cannot be read"]);
    }
    Ok(())
}

async fn a_source_that_panics_ends_the_worker(outbox: &Outbox) -> Result<()> {
    struct Broken;
    impl Source for Broken {
        async fn receive(&mut self) -> Result<Vec<Received>, BoxError> {
            panic_quietly("no such partition")
        }

        async fn acknowledge(&mut self) -> Result<(), BoxError> {
            Err("nothing was received".into())
        }
    }
    let worker = builder(outbox, &[]).source("broken", Broken).build().await?;
    let ended = worker.run(tokio::time::sleep(Duration::from_secs(120))).await;

    let error = ended.err().context("the worker went on")?;
    assert_eq!(error.kind(), ErrorKind::Internal);
    assert_mentions(&error.to_string(), &["the source broken", "no such partition"]);
    Ok(())
}

async fn bad_names_are_refused(outbox: &Outbox) -> Result<()> {
    for (name, cause) in [
        ("", "1 to 200 bytes"),
        (&"x".repeat(201), "1 to 200 bytes"),
        ("kafka:orders", "without a colon"),
        ("first", "a name of its own"),
    ] {
        let first = builder(outbox, &[]).source("first", Broker::default());
        let error = first.source(name, Broker::default()).build().await.err().context(cause)?;
        assert_eq!(error.kind(), ErrorKind::Settings);
        assert_mentions(&error.to_string(), &["source", cause]);
    }
    Ok(())
}
