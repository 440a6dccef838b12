//! Jobs and events handed over to BullMQ, as its Node package then finds them.

use std::fs;

use outbox_core::{PublishError, enqueue};
use outbox_rig::Redis;
use outbox_tests::Command;
use serde_json::{Value, json};

use crate::support::*;

cases![
    a_job_arrives_with_its_options_only_if_it_commits: needs_node,
    a_route_stands_beside_the_handlers_and_a_backfill_runs_again: needs_node dispatch slow,
    a_file_gives_default_options_and_flags_hold_over_it: sqlite_only needs_node slow,
    a_job_for_an_unregistered_queue_is_dead_until_a_relay_has_it: needs_node slow,
    a_row_that_is_no_job_dies_alone: needs_node slow,
    an_embedded_worker_needs_no_handlers: sqlite_only needs_node slow,
    doctor_asks_for_a_durable_redis: postgres_alone needs_node slow,
    what_could_not_arrive_is_refused,
    bad_settings_are_refused_with_their_cause: sqlite_only,
];

fn relay<'a>(outbox: &'a Outbox, redis: &Redis, routes: &str) -> Command<'a> {
    outbox.cli(["relay", "--bullmq", routes, "--bullmq-url", &redis.url()])
}

async fn consume(outbox: &Outbox, redis: &Redis, prefix: &str, queue: &str) -> Result<Value> {
    let script = outbox.node("bullmq.js").args([prefix, queue]).env("BULLMQ_URL", redis.url());
    Ok(serde_json::from_str(&script.run().await?.stdout)?)
}

fn column<'v>(jobs: &'v Value, field: &str) -> Vec<&'v str> {
    jobs.as_array().into_iter().flatten().filter_map(|job| job[field].as_str()).collect()
}

async fn enqueue_one(outbox: &Outbox, queue: &str, name: &str) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    enqueue(tx.open(), queue, name, &()).await?;
    Ok(tx.commit().await?)
}

async fn a_job_arrives_with_its_options_only_if_it_commits(outbox: &Outbox) -> Result<()> {
    let (redis, hour) = (Redis::start().await?, Duration::from_secs(3600));
    let data =
        json!({ "text": format!("{HOSTILE}\0é"), "numbers": [0.1, -1, 1e300], "none": null });
    let mut tx = outbox.database().begin().await?;
    enqueue(tx.open(), "mail", "rolled back", &()).await?;
    tx.rollback().await?;
    let mut tx = outbox.database().begin().await?;
    enqueue(tx.open(), "mail", "low", &()).priority(9).remove_on_complete(true).await?;
    enqueue(tx.open(), "mail", "high", &()).priority(1).keep_failed(7).await?;
    enqueue(tx.open(), "mail", "plain", &data).dedupe_key("key").await?;
    assert!(enqueue(tx.open(), "mail", "again", &()).dedupe_key("key").await?.is_duplicate());
    enqueue(tx.open(), "mail", "front", &()).lifo(true).await?;
    enqueue(tx.open(), "mail", "later", &()).delay(hour).exponential_backoff(hour).await?;
    let flaky = enqueue(tx.open(), "mail", "flaky", &json!({ "failures": 2 })).priority(10);
    flaky.attempts(3).fixed_backoff(Duration::from_millis(5)).await?;
    enqueue(tx.open(), "mail", "erased", &()).key("person").await?;
    assert_eq!(outbox_core::erase(tx.open(), "person").await?, 1);
    tx.commit().await?;
    relay(outbox, &redis, "mail").drain().await?;

    let queue = consume(outbox, &redis, "bull", "mail").await?;
    assert_eq!(column(&queue["ran"], "name"), ["front", "plain", "high", "low", "flaky"]);
    assert_eq!(queue["ran"][1]["data"], data);
    assert_eq!(queue["ran"][2]["opts"]["removeOnFail"], 7);
    assert_eq!(queue["ran"][4]["attemptsMade"], 2);
    assert_eq!(queue["kept"], 4);
    let later = &element(&queue["delayed"], "name", "later")?["opts"];
    assert_eq!(later["delay"], 3_600_000);
    assert_eq!(later["backoff"], json!({ "type": "exponential", "delay": 3_600_000 }));
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn a_route_stands_beside_the_handlers_and_a_backfill_runs_again(
    outbox: &Outbox,
) -> Result<()> {
    let redis = Redis::start().await?;
    let routes = " fixture.basic = activity, fixture.basic=audit,fixture.priced=audit,";
    let worker = || outbox.worker(WORKER).args(["--bullmq", routes, "--bullmq-url", &redis.url()]);
    outbox.publish(basic("both")).await?;
    outbox.publish(PricedV2(5)).await?;
    worker().drain().await?;
    let id = outbox.journal().runs("basic")?.pop().context("the handler did not run")?.event_id;

    let activity = consume(outbox, &redis, "bull", "activity").await?;
    assert_eq!(column(&activity["ran"], "id"), [&id]);
    assert_eq!(column(&activity["ran"], "name"), ["fixture.basic"]);
    assert_eq!(activity["ran"][0]["data"], serde_json::to_value(basic("both"))?);
    let audit = consume(outbox, &redis, "bull", "audit").await?;
    assert_eq!(element(&audit["ran"], "name", "fixture.priced")?["data"], 5);
    assert_eq!(element(&audit["ran"], "name", "fixture.basic")?["id"], id);

    let route = "bullmq:fixture.basic=activity";
    for kept in [2, 3] {
        outbox.cli(["backfill", "--handler", route, "--since", "1h"]).run().await?;
        worker().drain().await?;
        let again = consume(outbox, &redis, "bull", "activity").await?;
        assert!(
            matches!(column(&again["ran"], "id")[..], [new] if new.starts_with(&id)),
            "{again}"
        );
        assert_eq!(again["kept"], kept);
    }
    assert_eq!(outbox.journal().successes("basic")?, ["both"]);
    Ok(())
}

async fn a_file_gives_default_options_and_flags_hold_over_it(outbox: &Outbox) -> Result<()> {
    let redis = Redis::start().await?;
    let settings = "\u{feff}prefix = 'file'\r\n[queues.mail]\r\nevents = ['fixture.basic']\r\n\
                    options = { attempts = 4, backoff = 10, removeOnFail = { age = 60 } }\r\n";
    let utf_16: Vec<u8> = settings.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(outbox.folder().join("bullmq.toml"), utf_16)?;
    outbox.publish(basic("routed")).await?;
    let mut tx = outbox.database().begin().await?;
    enqueue(tx.open(), "mail", "own", &()).attempts(2).await?;
    tx.commit().await?;
    let flags = ["relay", "--bullmq-config", "bullmq.toml", "--bullmq-prefix", "flag"];
    outbox.cli(flags).env("REDIS_URL", redis.url()).drain().await?;

    let queue = consume(outbox, &redis, "flag", "mail").await?;
    for (name, attempts) in [("fixture.basic", 4), ("own", 2)] {
        let options = &element(&queue["ran"], "name", name)?["opts"];
        assert_eq!(options["attempts"], attempts);
        assert_eq!(options["backoff"], json!({ "type": "fixed", "delay": 10 }));
        assert_eq!(options["removeOnFail"], json!({ "age": 60 }));
    }
    Ok(())
}

async fn a_job_for_an_unregistered_queue_is_dead_until_a_relay_has_it(
    outbox: &Outbox,
) -> Result<()> {
    let redis = Redis::start().await?;
    enqueue_one(outbox, "late", "parked").await?;
    relay(outbox, &redis, "mail").drain().await?;
    let errors = "SELECT last_error FROM outbox_events WHERE status = 'dead'";
    assert_eq!(
        outbox.database().texts(errors).await?,
        ["no relay has registered the BullMQ queue late"]
    );

    // The database has the registration, so a relay without it makes the job wait.
    enqueue_one(outbox, "mail", "waited").await?;
    outbox.cli(["relay"]).drain().await?;
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 1, dead: 0 });

    relay(outbox, &redis, "mail,late").drain().await?;
    for (queue, name) in [("late", "parked"), ("mail", "waited")] {
        assert_eq!(column(&consume(outbox, &redis, "bull", queue).await?["ran"], "name"), [name]);
    }
    Ok(())
}

async fn a_row_that_is_no_job_dies_alone(outbox: &Outbox) -> Result<()> {
    let redis = Redis::start().await?;
    let broken = [
        ("not json", "does not decode"),
        (r#""secret""#, "an object with a `name`"),
        (r#"{"data": "secret"}"#, "missing field `name`"),
        (r#"{"name": "a", "opts": {"atempts": 1}}"#, "unknown field `atempts`"),
        (r#"{"name": "a", "opts": {"priority": 2097152}}"#, "at most 2097151"),
        (r#"{"name": "a", "opts": {"delay": 1e19}}"#, "opts.delay: a wait is at most 10 years"),
        (r#"{"name": "a", "data": {"cut": "\ud83d"}}"#, "data.cut"),
        (
            r#"{"name": "a", "opts": {"backoff": {"type": "x", "delay": 1}}}"#,
            "fixed or exponential",
        ),
    ];
    let good = [
        r#"{"name": "good", "opts": {"delay": -1.5}}"#,
        r#"{"name": "good", "data": null, "opts": null}"#,
    ];
    for payload in [good[0]].into_iter().chain(broken.map(|(row, _)| row)).chain([good[1]]) {
        let columns = "outbox_events (event_type, payload)";
        let insert = format!("INSERT INTO {columns} VALUES ('bullmq:mail', '{payload}')");
        outbox.database().execute(&insert).await?;
    }
    let log = relay(outbox, &redis, "mail").drain().await?.stderr;

    assert_eq!(column(&consume(outbox, &redis, "bull", "mail").await?["ran"], "name"), ["good"; 2]);
    let dead = outbox.dead_jobs().await?;
    assert_eq!(dead.len(), broken.len());
    let errors: String = dead.iter().map(|job| job.error.as_str()).collect();
    assert_mentions(&errors, &broken.map(|(_, cause)| cause));
    assert!(!errors.contains("secret") && !log.contains("secret"));
    outbox.cli(["dead", "discard", &dead[0].job_id]).run().await.map(drop)
}

async fn an_embedded_worker_needs_no_handlers(outbox: &Outbox) -> Result<()> {
    async fn refuse(_: outbox_core::Job<'_>) -> outbox_core::HandlerResult {
        Err(outbox_core::HandlerError::unrecoverable(
            "middleware is for the application's handlers",
        ))
    }
    let redis = Redis::start().await?;
    enqueue_one(outbox, "mail", "embedded").await?;
    let builder = on_pool!(outbox.database(), pool => outbox_worker::Worker::builder(pool.clone()));
    let bullmq = outbox_worker::BullMq::new(redis.url()).prefix("own").queue("mail");
    let builder = builder.handlers([""; 0]).middleware(refuse).bullmq(bullmq);
    builder.build().await?.run_until_idle().await?;
    assert_eq!(column(&consume(outbox, &redis, "own", "mail").await?["ran"], "name"), ["embedded"]);
    Ok(())
}

async fn doctor_asks_for_a_durable_redis(outbox: &Outbox) -> Result<()> {
    let forgetful = Redis::start_with("maxmemory-policy allkeys-lru").await?;
    let durable = Redis::start_with("appendonly yes").await?;
    let _relay = relay(outbox, &durable, "mail").start().await?;
    let doctor = |redis: &Redis| outbox.cli(["doctor", "--bullmq-url", &redis.url()]);

    let found = doctor(&forgetful).output().await?;
    assert_eq!(found.status.code(), Some(3));
    assert_mentions(&found.stdout, &["appendonly yes", "allkeys-lru", "noeviction"]);
    assert_mentions(&doctor(&durable).run().await?.stdout, &["its Redis is durable"]);
    let waived = doctor(&forgetful).args(["--bullmq-assume-durable"]).output().await?;
    assert_eq!(waived.status.code(), Some(3));
    assert!(waived.stdout.contains("noeviction") && !waived.stdout.contains("appendonly"));
    forgetful.command(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]).await?;
    fs::write(outbox.folder().join("bullmq.toml"), "assume_durable = true")?;
    for waiver in [&["--bullmq-assume-durable"][..], &["--bullmq-config", "bullmq.toml"]] {
        assert_mentions(
            &doctor(&forgetful).args(waiver).run().await?.stdout,
            &["assumed to be durable"],
        );
    }
    durable.command(&["ACL", "SETUSER", "default", "-@scripting"]).await?;
    assert_mentions(&doctor(&durable).output().await?.stdout, &["takes no jobs", "no permissions"]);
    assert_mentions(&outbox.cli(["doctor"]).run().await?.stdout, &["not checked", "--bullmq-url"]);

    let job = r#"INSERT INTO outbox_events (event_type, payload) VALUES ('bullmq:mail', '{"name": "old", "data": 1}')"#;
    outbox.database().execute(job).await?;
    outbox.wait_for_status("the job", |status| status.jobs.open == 1).await?;
    age_events(outbox, "old", "2 minutes").await?;
    let stuck = outbox.cli(["doctor"]).output().await?;
    assert_eq!(stuck.status.code(), Some(3));
    assert_mentions(&stuck.stdout, &["1 job waiting for BullMQ"]);
    Ok(())
}

async fn what_could_not_arrive_is_refused(outbox: &Outbox) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    let refusals = [
        (enqueue(tx.open(), "", "job", &()).await, "1 to 200 bytes"),
        (enqueue(tx.open(), "a:b", "job", &()).await, "':'"),
        (enqueue(tx.open(), "mail ", "job", &()).await, "space"),
        (enqueue(tx.open(), "mail", "job", &[f64::NAN]).await, "data[0]: JSON cannot hold NaN"),
        (enqueue(tx.open(), "mail", "job", &()).priority(1 << 21).await, "priority"),
        (enqueue(tx.open(), "mail", "job", &()).delay(Duration::MAX).await, "10 years"),
    ];
    for (refusal, cause) in refusals {
        let Err(error @ PublishError::Refused { .. }) = refusal else { anyhow::bail!("{cause}") };
        assert_mentions(&error.to_string(), &[cause]);
    }
    enqueue(tx.open(), "mail", "job", &()).priority((1 << 21) - 1).await?;
    tx.commit().await?;
    assert_eq!(event_statuses(outbox).await?, ["pending"]);
    Ok(())
}

async fn bad_settings_are_refused_with_their_cause(outbox: &Outbox) -> Result<()> {
    let relay = |flags: &[&str]| {
        outbox.cli(["relay", "--until-idle"]).args(flags).env("REDIS_URL", "redis+unix:///absent")
    };
    let mut commands = vec![
        (relay(&["--bullmq", "mail"]).without_env("REDIS_URL"), "--bullmq-url"),
        (relay(&["--bullmq", "mail", "--bullmq-url", "http://:secret@h"]), "must start with"),
        (relay(&["--bullmq", "redis://:secret@h"]), "goes in --bullmq-url"),
        (relay(&["--bullmq", "a.b="]), "1 to 200 bytes"),
        (relay(&["--bullmq", "=mail"]), "cannot route"),
        (relay(&["--bullmq", "a.*=mail"]), "one type exactly"),
        (relay(&["--bullmq", "a.b:mail"]), "':'"),
        (relay(&["--bullmq", "mail", "--bullmq-prefix", "a:b"]), "colon"),
        (relay(&["--bullmq-config", "absent.toml"]), "absent.toml"),
    ];
    for (name, text, cause) in [
        ("empty", "", "not 0"),
        ("unclosed", "\nurl = 'redis://:secret@h", "line 2"),
        ("misspelt", "[queues.mail]\nevent = ['a']", "line 2: unknown field `event`"),
        ("option", "[queues.mail.options]\n\nattempts = -1", "line 3"),
    ] {
        fs::write(outbox.folder().join(name), text)?;
        commands.push((relay(&["--bullmq-config", name]), cause));
    }
    for (command, cause) in commands {
        let refusal = command.refusal().await?;
        assert_mentions(&refusal, &[cause]);
        assert!(refusal.lines().count() == 1 && !refusal.contains("secret"), "{refusal}");
    }
    assert_eq!(outbox.handlers().await?.len(), 0);
    Ok(())
}
