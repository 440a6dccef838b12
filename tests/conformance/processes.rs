//! Processes under a real worker: early, late and racing events, timers, and a step's transaction.

use outbox_core::{HandlerError, HandlerResult, Step, erase, process, publish};
use serde::{Deserialize, Serialize};
use sqlx::{Postgres, Sqlite, Transaction};

use crate::in_process::{Running, builder};
use crate::process_support::{keyed, *};
use crate::support::*;

cases![
    early_events_wait_and_keep_their_order: dispatch,
    racing_events_each_take_effect_once: dispatch heavy,
    history_keeps_the_start_and_the_newest: heavy,
    a_timer_fires_unless_it_is_moved_or_stopped_even_when_due: dispatch,
    a_death_reaches_its_instance_even_before_the_start: dispatch,
    a_step_commits_with_its_writes_and_events: dispatch,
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
