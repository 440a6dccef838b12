//! Processes under a real worker: early, late and racing events, timers, failures and erasure.

use outbox_core::{HandlerError, HandlerResult, Job, Step, erase, process, publish};
use serde::{Deserialize, Serialize};
use sqlx::{Postgres, Sqlite, Transaction};

use crate::in_process::{Running, admin, builder};
use crate::process_support::{keyed, *};
use crate::support::*;

cases![
    early_events_wait_and_keep_their_order: dispatch,
    racing_events_each_take_effect_once: dispatch heavy,
    history_keeps_the_start_and_the_newest: heavy,
    a_timer_fires_unless_it_is_moved_or_stopped_even_when_due: dispatch,
    a_death_reaches_its_instance_even_before_the_start: dispatch,
    a_failed_step_changes_nothing_and_shows_with_its_instance: slow,
    a_dead_early_step_holds_its_instance_and_no_other: slow,
    an_early_event_gives_up_and_holds_up_no_later_start,
    a_step_commits_with_its_writes_and_events: dispatch,
    a_newer_state_waits_for_a_worker_and_an_older_is_upgraded,
    erasure_and_retention_reach_instances,
    middleware_that_swallows_a_failure_stores_none_of_it,
    a_slow_instance_holds_up_no_other: postgres_only,
    steps_race_safely_under_repeatable_read: postgres_only heavy,
];

async fn early_events_wait_and_keep_their_order(outbox: &Outbox) -> Result<()> {
    let gate = Gate::default();
    let early = [
        keyed("noted", "1", "first"),
        keyed("hinted", "1", "dropped"),
        keyed("noted", "1", "second flaky"),
    ];
    send(
        outbox,
        early.into_iter().chain([keyed("noted", "-", "not mine"), keyed("hinted", "2", "dropped")]),
    )
    .await?;
    drain(outbox, &gate).await?;
    assert_eq!(pending(outbox, "1").await?, ["early", "early"]);
    assert!(instance(outbox, "2").await?.is_none());

    let running = Running::start(worker(outbox, &gate)).await?;
    let rest = [
        ("opened", "start"),
        ("hinted", "third"),
        ("opened", "again"),
        ("noted", "finish"),
        ("noted", "last"),
        ("hinted", "unheard"),
    ];
    send(
        outbox,
        rest.map(|(kind, script)| Sent { tenant: Some("acme"), ..keyed(kind, "1", script) }),
    )
    .await?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts { open: 0, dead: 0 });
    assert_eq!(
        log(outbox, "1").await?,
        ["start", "first", "second flaky", "third", "finish", "late last"]
    );
    assert_eq!(
        kinds(outbox, "1").await?,
        ["start", "event", "event", "event", "second_start", "event", "late", "late"]
    );
    running.stop().await
}

async fn racing_events_each_take_effect_once(outbox: &Outbox) -> Result<()> {
    let (gate, scripts) = (Gate::default(), labels(30));
    let workers = [
        Running::start(worker(outbox, &gate)).await?,
        Running::start(worker(outbox, &gate)).await?,
    ];
    let notes = scripts.iter().map(|script| keyless("noted", "1", script));
    let starts = [keyless("opened", "1", "start"); 3];
    send(outbox, notes.clone().take(8).chain(starts).chain(notes.skip(8))).await?;
    outbox.settled().await?;
    let errors = Vec::from_iter(outbox.dead_jobs().await?.into_iter().map(|job| job.error));
    assert!(errors.is_empty(), "{errors:?}");
    let mut log = log(outbox, "1").await?;
    assert_eq!(log.remove(0), "start");
    log.sort();
    assert_eq!(log, scripts);
    for worker in workers {
        worker.stop().await?;
    }
    Ok(())
}

async fn history_keeps_the_start_and_the_newest(outbox: &Outbox) -> Result<()> {
    let notes = std::iter::repeat_n(keyed("noted", "1", ""), 104);
    send(outbox, [keyed("opened", "1", "")].into_iter().chain(notes)).await?;
    drain(outbox, &Gate::default()).await?;
    let found = instance(outbox, "1").await?.context("no instance")?;
    let numbers = Vec::from_iter(found.history().iter().map(|entry| entry.number()));
    assert_eq!(numbers, Vec::from_iter([1].into_iter().chain(7..=105)));
    Ok(())
}

async fn steps_race_safely_under_repeatable_read(outbox: &Outbox) -> Result<()> {
    let isolate =
        "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET default_transaction_isolation = %L',
                                              current_database(), 'repeatable read'); END $$";
    outbox.database().execute(isolate).await?;
    racing_events_each_take_effect_once(outbox).await
}

async fn a_timer_fires_unless_it_is_moved_or_stopped_even_when_due(outbox: &Outbox) -> Result<()> {
    let gate = Gate::default();
    // Each second event is ahead of the timer, which is due by then.
    let cases = [
        ("fires", "nothing"),
        ("moved", "set a 3600"),
        ("stopped", "stop a"),
        ("finished", "finish"),
    ];
    for (id, script) in cases {
        let start = Sent { tenant: Some("acme"), ..keyed("opened", id, "set a 0") };
        send(outbox, [start, keyed("noted", id, script)]).await?;
    }
    drain(outbox, &gate).await?;
    for (id, script) in cases {
        let fired = (id == "fires").then_some("timer a of acme");
        assert_eq!(
            log(outbox, id).await?,
            Vec::from_iter(["set a 0", script].into_iter().chain(fired))
        );
        let timers = instance(outbox, id).await?.context("no instance")?.timers().len();
        assert_eq!(timers, usize::from(id == "moved"), "{id}");
    }

    // A timer that is not due leaves no event behind, and one that is set later fires by itself.
    let running = Running::start(worker(outbox, &gate)).await?;
    send(outbox, [keyed("noted", "moved", "set b 1")]).await?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts { open: 0, dead: 0 });
    assert_eq!(
        instance(outbox, "moved").await?.context("no instance")?.summary().outcome(),
        Some("expired")
    );
    running.stop().await
}

async fn a_death_reaches_its_instance_even_before_the_start(outbox: &Outbox) -> Result<()> {
    let gate = Gate::default();
    let running = Running::start(worker(outbox, &gate)).await?;
    send(outbox, [keyed("asked", "1", "charge"), keyed("asked", "-", "not mine")]).await?;
    wait_until("the death to wait", async || Ok(pending(outbox, "1").await? == ["early"])).await?;
    send(outbox, [keyed("opened", "1", "start")]).await?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts { open: 0, dead: 2 });
    assert_eq!(log(outbox, "1").await?, ["start", "charge: declined"]);
    assert_eq!(kinds(outbox, "1").await?, ["start", "death"]);
    running.stop().await
}

async fn a_failed_step_changes_nothing_and_shows_with_its_instance(outbox: &Outbox) -> Result<()> {
    let (gate, long) = (Gate::default(), "9".repeat(513));
    let cases = [
        ("error", "set a 0, finish, gated", "the gate is shut"),
        ("panic", "panic", "panicked: broken"),
        ("large", "grow", "its state is larger than the limit of 1 MiB"),
        ("timer", "set c 5", r#"the timer "c" has no step"#),
        ("long", "set a 9999999999", "longer than the limit of 100 years"),
        ("garbled", "nothing", "the instance's state does not decode: log"),
    ];
    send(outbox, cases.map(|(id, ..)| keyed("opened", id, "start"))).await?;
    drain(outbox, &gate).await?;
    outbox
        .database()
        .execute(r#"UPDATE outbox_instances SET state = '{"log":7}' WHERE id = 'garbled'"#)
        .await?;
    send(outbox, cases.map(|(id, script, _)| keyed("noted", id, script))).await?;
    let stranger = Sent { tenant: Some("other"), ..keyless("opened", "panic", "start") };
    send(
        outbox,
        [
            keyed("opened", "unborn", "gated"),
            keyless("noted", &long, ""),
            keyless("noted", "", ""),
            stranger,
        ],
    )
    .await?;
    drain(outbox, &gate).await?;

    for (id, _, cause) in cases {
        let found = instance(outbox, id).await?.context("no instance")?;
        assert_mentions(found.pending()[0].error().unwrap_or_default(), &[cause]);
        assert!(found.summary().is_stuck() && found.timers().is_empty(), "{id}");
        assert_eq!((found.history().len(), found.summary().outcome()), (1, None), "{id}");
    }
    let errors = String::from_iter(outbox.dead_jobs().await?.into_iter().map(|job| job.error));
    assert_mentions(
        &errors,
        &["id has 513 bytes", "id is empty", "another tenant's instance has this id"],
    );
    assert_eq!(pending(outbox, "unborn").await?, ["dead"]);
    assert_eq!(admin(outbox).processes().await?[0].stuck(), 7);

    *gate.lock() = true;
    admin(outbox).dead_jobs().error_contains("gate").retry().await?;
    drain(outbox, &gate).await?;
    assert_eq!(log(outbox, "error").await?, ["start", "set a 0, finish, gated"]);
    assert_eq!(log(outbox, "unborn").await?, ["gated"]);
    assert_eq!(admin(outbox).processes().await?[0].stuck(), 5);
    Ok(())
}

async fn a_dead_early_step_holds_its_instance_and_no_other(outbox: &Outbox) -> Result<()> {
    let gate = Gate::default();
    let running = Running::start(worker(outbox, &gate)).await?;
    for id in ["retried", "discarded", "cancelled"] {
        let events =
            [("noted", "gated"), ("noted", "behind"), ("opened", "start"), ("noted", "later")];
        send(
            outbox,
            events.map(|(kind, script)| Sent { key: Some("shared"), ..keyless(kind, id, script) }),
        )
        .await?;
        wait_until("it to be stuck", async || {
            Ok(pending(outbox, id).await? == ["dead", "waiting", "waiting"])
        })
        .await?;
    }
    let dead_job = async |id| {
        anyhow::Ok(instance(outbox, id).await?.context("gone")?.pending()[0].job_id().to_owned())
    };
    admin(outbox).discard_jobs([dead_job("discarded").await?]).await?;
    admin(outbox).cancel_instance(PROCESS, "cancelled").await?;
    *gate.lock() = true;
    admin(outbox).retry_jobs([dead_job("retried").await?]).await?;

    assert_eq!(outbox.settled().await?.jobs, JobCounts { open: 0, dead: 1 });
    assert_eq!(log(outbox, "retried").await?, ["start", "gated", "behind", "later"]);
    assert_eq!(log(outbox, "discarded").await?, ["start", "behind", "later"]);
    assert_eq!(
        log(outbox, "cancelled").await?,
        ["start", "cancelled", "late behind", "late later"]
    );
    running.stop().await
}

async fn an_early_event_gives_up_and_holds_up_no_later_start(outbox: &Outbox) -> Result<()> {
    let gate = Gate::default();
    send(outbox, [keyed("noted", "1", "too early")]).await?;
    drain(outbox, &gate).await?;
    outbox.database().execute("UPDATE outbox_jobs SET due_at = due_at - 3600000").await?;
    drain(outbox, &gate).await?;
    assert_eq!(
        outbox.only_dead_job().await?.error,
        "its instance of scripted has not started within 1h"
    );

    send(outbox, [keyed("opened", "1", "start"), keyed("noted", "1", "on time")]).await?;
    drain(outbox, &gate).await?;
    admin(outbox).dead_jobs().retry().await?;
    drain(outbox, &gate).await?;
    assert_eq!(log(outbox, "1").await?, ["start", "on time", "too early"]);
    Ok(())
}

macro_rules! writer {
    ($state:ident, $name:tt, $database:ty) => {
        #[derive(Serialize, Deserialize)]
        struct $state;

        #[process($name, attempts = 1)]
        impl $state {
            #[start("scripted.opened", by = id)]
            async fn opened(
                event: Begun,
                tx: &mut Transaction<'_, $database>,
            ) -> Result<Self, HandlerError> {
                let Begun { id, script } = event;
                let add = sqlx::query("INSERT INTO effects VALUES ($1)").bind(&id);
                add.execute(&mut **tx).await?;
                publish(tx, &Hinted { id, script: script.clone() }).await?;
                let Some(statement) = script.strip_prefix("run ") else { return Ok(Self) };
                // A step that hides its failure, as a careless one might.
                let hidden = sqlx::raw_sql(sqlx::AssertSqlSafe(statement)).execute(&mut **tx).await;
                assert_eq!(hidden.is_err(), statement.contains("INSERT"));
                Ok(Self)
            }

            #[on("scripted.hinted", by = id)]
            async fn hinted(
                &self,
                event: Hinted,
                step: &mut Step,
                tx: &mut Transaction<'_, $database>,
            ) -> HandlerResult {
                if event.script == "erase" {
                    erase(tx, step.instance_id()).await?;
                }
                step.finish("done");
                Ok(())
            }
        }
    };
}
writer!(PostgresWriter, "writer.postgres", Postgres);
writer!(SqliteWriter, "writer.sqlite", Sqlite);

async fn a_step_commits_with_its_writes_and_events(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    let name = database.pick("writer.postgres", "writer.sqlite");
    database.execute("CREATE TABLE effects (id text NOT NULL)").await?;
    let breaks = database.pick(
        "run INSERT INTO effects VALUES (NULL)",
        "run INSERT OR ROLLBACK INTO effects VALUES (NULL)",
    );
    let strays = database.pick("run SET LOCAL search_path = pg_catalog", "run SELECT 1");
    let scripts = [("plain", ""), ("broken", breaks), ("strays", strays), ("erased", "erase")];
    send(outbox, scripts.map(|(id, script)| keyed("opened", id, script))).await?;
    builder(outbox, &[name]).build().await?.run_until_idle().await?;

    assert_eq!(
        database.texts("SELECT id FROM effects ORDER BY id").await?,
        ["erased", "plain", "strays"]
    );
    let instances =
        database.texts("SELECT id || ' ' || status FROM outbox_instances ORDER BY id").await?;
    assert_eq!(instances, ["plain finished", "strays finished"]);
    assert_mentions(
        &outbox.only_dead_job().await?.error,
        &["the step returned Ok after a statement"],
    );
    Ok(())
}

#[derive(Deserialize)]
struct First(u32);
#[derive(Deserialize)]
struct Second(String);
#[derive(Serialize, Deserialize)]
struct Third(Vec<String>);

impl TryFrom<First> for Second {
    type Error = &'static str;

    fn try_from(First(number): First) -> Result<Self, &'static str> {
        if number == 0 { Err("zero") } else { Ok(Self(number.to_string())) }
    }
}

impl From<Second> for Third {
    fn from(Second(text): Second) -> Self {
        Self(vec![text])
    }
}

#[process("versioned", version = 4, upgrade_from = [First, Second])]
impl Third {
    #[start("scripted.opened", by = id)]
    async fn opened(_: Begun) -> Self {
        Self(Vec::new())
    }

    #[on("scripted.noted", by = id)]
    async fn noted(&mut self, event: Noted) {
        self.0.push(event.script);
    }
}

async fn a_newer_state_waits_for_a_worker_and_an_older_is_upgraded(outbox: &Outbox) -> Result<()> {
    let stored = [
        ("1", 1, "7"),
        ("2", 2, "7"),
        ("2 zero", 2, "0"),
        ("3", 3, r#""seven""#),
        ("4", 4, "[]"),
        ("5", 5, "{}"),
    ];
    for (id, version, state) in stored {
        let insert = format!(
            "INSERT INTO outbox_instances (process, id, status, status_since, updated_at, version, state)
             VALUES ('versioned', '{id}', 'open', 0, 0, {version}, '{state}')"
        );
        outbox.database().execute(&insert).await?;
    }
    send(outbox, stored.map(|(id, ..)| keyed("noted", id, "more"))).await?;
    builder(outbox, &["versioned"]).build().await?.run_until_idle().await?;

    let states = outbox
        .database()
        .texts("SELECT version || ' ' || state FROM outbox_instances ORDER BY id")
        .await?;
    assert_eq!(
        states,
        ["1 7", r#"4 ["7","more"]"#, "2 0", r#"4 ["seven","more"]"#, r#"4 ["more"]"#, "5 {}"]
    );
    let errors = String::from_iter(outbox.dead_jobs().await?.into_iter().map(|job| job.error));
    assert_mentions(
        &errors,
        &["has version 1, for which `upgrade_from` names no type", "does not upgrade: zero"],
    );
    assert_eq!(
        outbox.database().count("outbox_jobs WHERE state = 'parked' AND needs_version = 5").await?,
        1
    );
    Ok(())
}

async fn erasure_and_retention_reach_instances(outbox: &Outbox) -> Result<()> {
    let (gate, database) = (Gate::default(), outbox.database());
    let of = |tenant, id| Sent { tenant: Some(tenant), ..keyed("opened", id, "set a 3600") };
    send(
        outbox,
        [of("acme", "by key"), of("gone", "by tenant"), of("acme", "by both"), of("acme", "open")],
    )
    .await?;
    send(
        outbox,
        [
            keyed("opened", "finished", "finish"),
            keyed("noted", "early", ""),
            keyed("noted", "erased early", ""),
            Sent { key: Some("erased early"), ..keyed("noted", "early", "") },
            Sent { tenant: Some("gone"), ..keyless("noted", "early of a tenant", "") },
        ],
    )
    .await?;
    drain(outbox, &gate).await?;
    for key in ["by key", "erased early"] {
        admin(outbox).erase(key).await?;
    }
    admin(outbox).erase_tenant("gone").await?;
    admin(outbox).erase("by both").tenant("acme").await?;
    admin(outbox).erase("open").tenant("another").await?;
    assert_eq!(database.count("outbox_events WHERE status = 'pending'").await?, 1);

    let ids = async || database.texts("SELECT id FROM outbox_instances ORDER BY id").await;
    assert_eq!(ids().await?, ["early", "finished", "open"]);
    let running = Running::start(worker(outbox, &gate).retention(Duration::from_millis(1))).await?;
    wait_until("the pruner", async || Ok(database.count("outbox_instances").await? == 2)).await?;
    assert_eq!(ids().await?, ["early", "open"]);
    send(outbox, [keyed("opened", "early", "start")]).await?;
    wait_until("the early event", async || Ok(log(outbox, "early").await? == ["start", ""]))
        .await?;
    assert_eq!(database.count("outbox_instance_events").await?, 0);
    running.stop().await
}

async fn middleware_that_swallows_a_failure_stores_none_of_it(outbox: &Outbox) -> Result<()> {
    async fn swallow(mut job: Job<'_>) -> HandlerResult {
        job.run().await.or(Ok(()))
    }
    send(
        outbox,
        [
            keyed("opened", "1", "gated"),
            keyed("opened", "1", "start"),
            keyed("noted", "1", "finish, gated"),
        ],
    )
    .await?;
    worker(outbox, &Gate::default()).middleware(swallow).build().await?.run_until_idle().await?;
    assert_eq!(log(outbox, "1").await?, ["start"]);
    assert_eq!(kinds(outbox, "1").await?, ["ignored", "start", "ignored"]);
    assert_eq!(instance(outbox, "1").await?.context("no instance")?.summary().outcome(), None);
    Ok(())
}

async fn a_slow_instance_holds_up_no_other(outbox: &Outbox) -> Result<()> {
    let gate = Gate::default();
    send(outbox, [keyless("opened", "slow", "start")]).await?;
    drain(outbox, &gate).await?;
    let mut holder = outbox.database().begin().await?;
    if let outbox_tests::Tx::Postgres(tx) = &mut holder {
        sqlx::query("SELECT FROM outbox_instances FOR UPDATE").execute(&mut **tx).await?;
    }
    let running = Running::start(worker(outbox, &gate).concurrency(2)).await?;
    send(
        outbox,
        [keyless("noted", "slow", "waits"); 20]
            .into_iter()
            .chain([keyless("opened", "other", "start")]),
    )
    .await?;
    wait_until("the other instance", async || Ok(log(outbox, "other").await? == ["start"])).await?;
    holder.rollback().await?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts { open: 0, dead: 0 });
    assert_eq!(log(outbox, "slow").await?.len(), 21);
    running.stop().await
}
