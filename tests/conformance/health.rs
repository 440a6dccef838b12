//! `/livez` and `/readyz`.

use crate::support::*;

cases![
    handlers_that_block_every_thread_fail_liveness: dispatch slow,
    a_database_that_does_not_answer_fails_only_readiness: own_postgres dispatch slow,
    a_stopping_worker_is_live_and_not_ready: dispatch,
];

async fn wait_for_answer(site: &Site, path: &str, status: u16, text: &str) -> Result<()> {
    wait_until(&format!("{path} to answer {status} {text}"), async || {
        let reply = site.get(path).await?;
        Ok(reply.status == status && reply.text.contains(text))
    })
    .await
}

async fn handlers_that_block_every_thread_fail_liveness(outbox: &Outbox) -> Result<()> {
    let jobs = std::thread::available_parallelism()?.get().max(4) + 2;
    let worker = outbox.worker(WORKER).args(["--lease", "1s", "--concurrency", &jobs.to_string()]);
    let (_worker, site) = monitored(worker).await?;
    wait_for_answer(&site, "readyz", 200, "ok").await?;

    outbox
        .publish_all(vec![Basic(Script::new("a").then(Step::BlockAt("free".into()))); jobs])
        .await?;
    wait_for_answer(&site, "livez", 503, "the handlers' runtime is stuck").await?;
    wait_for_answer(&site, "readyz", 503, "the handlers' runtime is stuck").await?;
    outbox.journal().open_gate("free")?;
    wait_for_answer(&site, "livez", 200, "ok").await
}

async fn a_database_that_does_not_answer_fails_only_readiness(outbox: &Outbox) -> Result<()> {
    let (_worker, site) = monitored(outbox.worker(WORKER)).await?;
    outbox.own_postgres().await?.stop().await?;
    wait_for_answer(&site, "readyz", 503, "is failing").await?;
    assert_eq!(site.get("livez").await?.status, 200);
    outbox.own_postgres().await?.resume().await?;
    wait_for_answer(&site, "readyz", 200, "ok").await
}

async fn a_stopping_worker_is_live_and_not_ready(outbox: &Outbox) -> Result<()> {
    outbox.publish(Basic(Script::new("a").then(Step::WaitAt("go".into())))).await?;
    let (mut worker, site) = monitored(outbox.worker(WORKER)).await?;
    outbox.journal().wait_for_runs("basic", 1).await?;
    worker.signal(outbox_tests::Signal::TERM)?;
    wait_for_answer(&site, "readyz", 503, "stopping").await?;
    assert_eq!(site.get("livez").await?.status, 200);
    outbox.journal().open_gate("go")?;
    worker.wait().await?.success().map(drop)
}
