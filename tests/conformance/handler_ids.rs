//! Which of its linked handlers a worker has, and which services may use one id.

use std::sync::{Arc, Mutex};

use outbox_core::{DomainEvent, State, on_domain_event, publish};
use outbox_tests::Command;
use outbox_worker::connect::{Message, SendError, Sink, SinkOptions};
use outbox_worker::{Builder, ErrorKind, Worker};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::*;

cases![
    only_the_chosen_handlers_are_recorded_and_run,
    a_handler_that_is_left_out_is_not_found_missing: slow,
    an_unknown_id_is_refused: sqlite_only,
    two_services_with_one_function_share_its_jobs: dispatch slow,
    an_id_that_another_service_has_for_another_function_is_refused,
    a_refused_service_takes_no_job_and_no_route_from_a_live_one: slow,
    taking_over_moves_an_id_with_its_jobs: dispatch slow,
    taking_over_ends_the_sharing,
    a_retired_id_is_free: slow,
    a_sinks_id_is_shared_only_by_sinks_of_one_type: sqlite_only,
];

#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("chosen.happened")]
struct Happened;

#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<&'static str>>>);

impl Calls {
    fn all(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().clone()
    }
}

#[on_domain_event("chosen.happened", id = "chosen.first", queue = "chosen")]
async fn first(_: Happened, State(calls): State<Calls>) {
    calls.0.lock().unwrap().push("first");
}

#[on_domain_event("chosen.happened", id = "chosen.second", queue = "chosen")]
async fn second(_: Happened, State(calls): State<Calls>) {
    calls.0.lock().unwrap().push("second");
}

fn embedded(outbox: &Outbox, handler: &str, calls: &Calls) -> Builder {
    let builder = on_pool!(outbox.database(), pool => Worker::builder(pool.clone()));
    builder.service("server").handlers([handler]).state(calls.clone())
}

fn worker_of<'o>(outbox: &'o Outbox, service: &str, program: &str) -> Command<'o> {
    outbox.worker(program).env("OUTBOX_SERVICE", service)
}

/// The service that recorded a handler last, and those that share it.
async fn services(outbox: &Outbox, handler: &str) -> Result<Value> {
    let handlers: Value = outbox.cli(["handlers"]).json().await?;
    let handler = element(&handlers, "id", handler)?;
    Ok(json!([handler["service"], handler["shared_with"]]))
}

async fn only_the_chosen_handlers_are_recorded_and_run(outbox: &Outbox) -> Result<()> {
    outbox.publish(Happened).await?;
    let calls = Calls::default();
    // Other modules' handlers are linked too, and their state is not given.
    embedded(outbox, "chosen.first", &calls).build().await?.run_until_idle().await?;

    assert_eq!(calls.all(), ["first"]);
    let recorded = outbox.handlers().await?.into_iter().map(|handler| handler.id);
    assert_eq!(Vec::from_iter(recorded), ["chosen.first"]);
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn a_handler_that_is_left_out_is_not_found_missing(outbox: &Outbox) -> Result<()> {
    let calls = Calls::default();
    embedded(outbox, "chosen.second", &calls).build().await?.run_until_idle().await?;
    outbox.publish(Happened).await?;
    // The worker serves until this has run, which is several times the grace.
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &Happened).delay(Duration::from_secs(3)).await?;
    tx.commit().await?;

    let builder =
        embedded(outbox, "chosen.first", &calls).missing_grace(Duration::from_millis(300));
    let mut waited = Ok(());
    let both_ran = async {
        waited = wait_until("both events", async || Ok(calls.all().len() == 2)).await;
    };
    builder.build().await?.run(both_ran).await?;
    waited?;
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 2, dead: 0 });

    embedded(outbox, "chosen.second", &calls).build().await?.run_until_idle().await?;
    assert_eq!(calls.all(), ["first", "first", "second", "second"]);
    Ok(())
}

async fn an_unknown_id_is_refused(outbox: &Outbox) -> Result<()> {
    let calls = Calls::default();
    let error =
        embedded(outbox, "chosen.frist", &calls).build().await.err().context("it was built")?;
    assert_eq!(error.kind(), ErrorKind::Handlers);
    assert_mentions(&error.to_string(), &["\"chosen.frist\"", "chosen.first"]);

    let builder = embedded(outbox, "chosen.first", &calls).take_over(["chosen.second"]);
    let error = builder.build().await.err().context("it was built")?;
    assert_eq!(error.kind(), ErrorKind::Settings);
    assert_mentions(&error.to_string(), &["cannot take over \"chosen.second\""]);
    assert_eq!(outbox.handlers().await?, []);
    Ok(())
}

async fn two_services_with_one_function_share_its_jobs(outbox: &Outbox) -> Result<()> {
    let shop = worker_of(outbox, "shop", WORKER).start().await?;
    let mail = worker_of(outbox, "mail", WORKER).start().await?;
    outbox.publish_all(labels(20).iter().map(|label| basic(label))).await?;
    outbox.settled().await?;
    assert_eq!(outbox.journal().successes("basic")?, labels(20));
    assert_eq!(services(outbox, "basic").await?, json!(["mail", ["shop"]]));
    assert_mentions(&outbox.cli(["handlers"]).run().await?.stdout, &["mail, shared with shop"]);

    mail.stop().await?;
    outbox.publish(basic("alone")).await?;
    let run = outbox.journal().wait_for(Phase::Succeeded, "basic", "alone").await?;
    assert_eq!(run.pid, shop.pid());
    Ok(())
}

async fn an_id_that_another_service_has_for_another_function_is_refused(
    outbox: &Outbox,
) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    let before = outbox.handlers().await?;

    let said = worker_of(outbox, "audit", PATTERNS).args(["--until-idle"]).refusal().await?;
    let other = "the service fixture has it for fixture_worker::";
    assert_mentions(&said, &["handler basic", "fixtures/patterns.rs:", other, "--take-over basic"]);
    assert_eq!(outbox.handlers().await?, before);
    Ok(())
}

async fn a_refused_service_takes_no_job_and_no_route_from_a_live_one(
    outbox: &Outbox,
) -> Result<()> {
    let shop = worker_of(outbox, "shop", WORKER).start().await?;
    assert_mentions(
        &worker_of(outbox, "audit", PATTERNS).refusal().await?,
        &["the service shop has it"],
    );
    outbox.publish_all(labels(20).iter().map(|label| basic(label))).await?;
    outbox.settled().await?;
    let runs = outbox.journal().runs("basic")?;
    assert_eq!(Vec::from_iter(runs.iter().map(|run| run.pid)), [shop.pid(); 20]);

    // A stopped service keeps its id, and its events get their jobs.
    shop.stop().await?;
    worker_of(outbox, "audit", PATTERNS).refusal().await?;
    outbox.publish(basic("waits")).await?;
    outbox.cli(["relay"]).drain().await?;
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 1, dead: 0 });
    assert_eq!(services(outbox, "basic").await?, json!(["shop", []]));
    Ok(())
}

async fn taking_over_moves_an_id_with_its_jobs(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    outbox.publish(basic("left behind")).await?;
    outbox.cli(["relay"]).drain().await?;

    let audit = || worker_of(outbox, "audit", PATTERNS);
    audit().args(["--take-over", "basic"]).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, ["left behind"]);
    assert_eq!(services(outbox, "basic").await?, json!(["audit", []]));

    // Once is enough, and now the first service is the stranger.
    audit().drain().await?;
    let said = outbox.worker(WORKER).args(["--until-idle"]).refusal().await?;
    assert_mentions(&said, &["the service audit has it for fixture_patterns::widened"]);
    Ok(())
}

async fn taking_over_ends_the_sharing(outbox: &Outbox) -> Result<()> {
    let service = |name| embedded(outbox, "chosen.first", &Calls::default()).service(name);
    drop(service("shop").build().await?);
    drop(service("mail").build().await?);
    assert_eq!(services(outbox, "chosen.first").await?, json!(["mail", ["shop"]]));

    drop(service("mail").take_over(["chosen.first"]).build().await?);
    assert_eq!(services(outbox, "chosen.first").await?, json!(["mail", []]));
    Ok(())
}

async fn a_retired_id_is_free(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    outbox.cli(["handlers", "retire", "basic"]).run().await?;
    outbox.publish(basic("new")).await?;
    worker_of(outbox, "audit", PATTERNS).drain().await?;

    assert_eq!(outbox.journal().successes("basic")?, ["new"]);
    assert_eq!(services(outbox, "basic").await?, json!(["audit", []]));
    Ok(())
}

async fn a_sinks_id_is_shared_only_by_sinks_of_one_type(outbox: &Outbox) -> Result<()> {
    struct Broker<const TEAM: u8>;

    impl<const TEAM: u8> Sink for Broker<TEAM> {
        async fn send(&self, messages: &[Message]) -> Vec<Result<(), SendError>> {
            vec![Ok(()); messages.len()]
        }
    }
    let service = |name| crate::in_process::builder(outbox, &[]).service(name);
    let options = || SinkOptions::new("broker", ["order.placed"]);
    service("orders").sink(options(), Broker::<1>).build().await?;
    service("relay").sink(options(), Broker::<1>).build().await?;
    let other = service("users").sink(options(), Broker::<2>).build().await;
    let refusal = other.err().context("it was accepted")?.to_string();
    assert_mentions(&refusal, &["Broker<1>", "--take-over broker"]);
    Ok(())
}
