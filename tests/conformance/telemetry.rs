//! Metrics, logs, traces and Sentry, each through its real library.

use serde_json::json;

use crate::support::*;

cases![
    metrics_count_outcomes_durations_lag_and_deaths,
    json_logs_are_all_json_and_hold_no_payload: slow,
    a_dead_job_reaches_sentry_once: slow,
    a_trace_goes_from_the_request_through_each_handler: sqlite_only,
];

const OBSERVED: &str = env!("CARGO_BIN_EXE_fixture-observed");

async fn metrics_count_outcomes_durations_lag_and_deaths(outbox: &Outbox) -> Result<()> {
    let flaky = Basic(Script::new("b").then(fail()).through_attempt(2));
    outbox.publish_all([basic("a"), flaky, Basic(Script::new("c").then(give_up()))]).await?;
    outbox.publish(Mail(Script::new("waits"))).await?;
    let (_worker, site) = monitored(outbox.worker(WORKER).args(["--lease", "6s"])).await?;

    let expected = [
        r#"outbox_attempts_total{handler="basic",outcome="done"} 2"#,
        r#"outbox_attempts_total{handler="basic",outcome="failed"} 3"#,
        r#"outbox_job_duration_seconds_count{handler="basic"} 5"#,
        r#"outbox_jobs_died_total{handler="basic"} 1"#,
        r#"outbox_jobs_died_total{handler="once"} 0"#,
        r#"outbox_handler_dead_jobs{handler="basic"} 1"#,
        r#"outbox_handler_backlog{handler="mail"} 1"#,
        r#"outbox_handler_workers{handler="mail"} 0"#,
        "outbox_events_relayed_total 4",
    ];
    let mut page = String::new();
    let waited = wait_until("the metrics", async || {
        page = site.get("metrics").await?.text;
        Ok(expected.iter().all(|expected| page.lines().any(|line| line == *expected)))
    });
    waited.await.with_context(|| page.clone())?;
    let lag = r#"outbox_handler_lag_seconds{handler="mail"} "#;
    let lag = page.lines().find_map(|line| line.strip_prefix(lag)).context("no lag")?;
    assert!(lag.parse::<f64>()? > 0.0);

    for word in include_str!("../../docs/alerts.yml")
        .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
    {
        assert!(
            !word.starts_with("outbox_") || page.contains(&format!("# TYPE {word} ")),
            "{word}"
        );
    }
    Ok(())
}

async fn json_logs_are_all_json_and_hold_no_payload(outbox: &Outbox) -> Result<()> {
    let secret = "4111-1111";
    outbox.publish(Once(Script::new(secret).then(Step::Panic("two\nlines".into())))).await?;
    let undecodable = format!(
        r#"INSERT INTO outbox_events (event_type, payload) VALUES ('fixture.basic', '"{secret}"')"#
    );
    outbox.database().execute(&undecodable).await?;
    let worker = outbox.worker(WORKER).args(["--log-format", "json"]);
    let log = worker.env("RUST_LOG", "debug").drain().await?.stderr;

    assert!(!log.contains(secret));
    let (lines, dead) = (json_lines(&log)?, outbox.dead_jobs().await?);
    assert_eq!(dead.len(), 2);
    for job in dead {
        let line = element(&lines, "event_id", &job.event_id)?;
        assert_eq!(
            json!([line["level"], line["message"], line["handler"], line["job_id"]]),
            json!(["ERROR", "job is dead", job.handler_id, job.job_id])
        );
    }
    Ok(())
}

async fn a_dead_job_reaches_sentry_once(outbox: &Outbox) -> Result<()> {
    let recovers = Script::new("recovers").then(fail()).through_attempt(2);
    outbox.publish_all([Basic(recovers), Basic(Script::new("dies").then(fail()))]).await?;
    let reports = json_lines(&outbox.worker(OBSERVED).drain().await?.stdout)?;

    let dead = outbox.only_dead_job().await?;
    assert_eq!(reports.as_array().map(Vec::len), Some(1), "{reports}");
    assert_eq!(
        reports[0]["tags"],
        json!({ "handler": "basic", "event_id": dead.event_id, "job_id": dead.job_id })
    );
    assert_eq!(reports[0]["message"], "a job of basic is dead: the bank is closed");
    assert_eq!(outbox.worker(OBSERVED).drain().await?.stdout, "");
    Ok(())
}

async fn a_trace_goes_from_the_request_through_each_handler(outbox: &Outbox) -> Result<()> {
    let worker = outbox.worker(OBSERVED).env("TRACED", "1").env("OUTBOX_QUEUE", "default,traced");
    let lines = json_lines(&worker.drain().await?.stdout)?;
    let spans: Vec<_> = lines.as_array().into_iter().flatten().collect();
    let with = |attribute: &str, value: &str| {
        spans.iter().find(|span| span["attributes"][attribute] == value).context("no such span")
    };
    let child = |parent: &serde_json::Value| {
        element(&lines, "parent", parent["id"].as_str().unwrap_or_default())
    };

    let batch = with("messaging.batch.message_count", "2")?;
    for label in ["works", "fails"] {
        let request = with("label", label)?;
        let (first, run) =
            (child(request)?, outbox.journal().wait_for(Phase::Started, "basic", label).await?);
        let second = child(first)?;
        assert_eq!(
            json!([first["name"], second["name"], second["kind"], second["trace"]]),
            json!([
                "process fixture.chained",
                "process fixture.basic",
                "Consumer",
                request["trace"]
            ])
        );
        for (name, value) in [
            ("messaging.system", "domain_outbox"),
            ("messaging.operation.type", "process"),
            ("messaging.destination.name", "fixture.basic"),
            ("messaging.destination.subscription.name", "basic"),
            ("messaging.message.id", &run.event_id),
        ] {
            assert_eq!(second["attributes"][name], value);
        }
        assert_eq!(second["status"].to_string().contains("no such account"), label == "fails");
        assert!(batch["links"].as_array().is_some_and(|links| links.contains(&request["id"])));
    }
    Ok(())
}
