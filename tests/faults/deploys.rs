//! Releases and services side by side, while events keep coming: no job is lost or doubled.

use std::cell::Cell;

use outbox_core::publish;
use outbox_tests::Command;

use crate::load::alongside;
use crate::support::*;

cases![
    every case: dispatch slow;
    a_rolling_deploy_and_its_rollback,
    a_handler_moves_to_another_queue_and_back,
    without_an_alias_jobs_die_visibly_and_a_late_alias_brings_them_back,
    one_of_two_services_is_down,
    a_binary_without_the_handler_relays_recovers_and_cleans_up,
];

fn start<'a>(outbox: &'a Outbox, program: &str) -> Command<'a> {
    // No worker dies here, so a long lease leaves no excuse for a repeat.
    outbox.worker(program).args(["--missing-grace", "300ms"])
}

/// The labels that these handlers ran between them, sorted.
fn successes(outbox: &Outbox, handlers: &[&str]) -> Result<Vec<String>> {
    let mut labels = Vec::new();
    for handler in handlers {
        labels.extend(outbox.journal().successes(handler)?);
    }
    labels.sort();
    Ok(labels)
}

fn labels(count: usize) -> Vec<String> {
    (0..count).map(label).collect()
}

fn next_script(published: &Cell<usize>) -> Script {
    let number = published.replace(published.get() + 1);
    Script::new(label(number)).then(Step::Work(Duration::from_millis(120)))
}

async fn wait_for_more(outbox: &Outbox, handler: &str) -> Result<()> {
    outbox.journal().wait_for_runs(handler, outbox.journal().runs(handler)?.len() + 3).await
}

async fn wait_for_dead(outbox: &Outbox, handler: &str) -> Result<()> {
    let has_dead =
        async || Ok(outbox.dead_jobs().await?.iter().any(|job| job.handler_id == handler));
    wait_until(&format!("a job of {handler} to die"), has_dead).await
}

async fn a_rolling_deploy_and_its_rollback(outbox: &Outbox) -> Result<()> {
    let old = start(outbox, WORKER).start().await?;
    let published = Cell::new(0);
    let traffic = async || {
        let script = next_script(&published);
        let mut tx = outbox.database().begin().await?;
        publish(tx.open(), &Once(script.clone())).await?;
        publish(tx.open(), &Added(script.clone())).await?;
        publish(tx.open(), &Removed(script.clone())).await?;
        publish(tx.open(), &Renamed(script)).await?;
        Ok(tx.commit().await?)
    };
    let deploys = async {
        wait_for_more(outbox, "name.old").await?;
        let new = start(outbox, NEXT).start().await?;
        wait_for_more(outbox, "added").await?;
        wait_for_more(outbox, "removed").await?;
        old.stop().await?;
        wait_for_dead(outbox, "removed").await?;

        let old = start(outbox, WORKER).start().await?;
        wait_for_more(outbox, "removed").await?;
        new.stop().await?;
        wait_for_dead(outbox, "added").await?;
        Ok(old)
    };
    let _old = alongside(deploys, traffic).await?;
    let _new = start(outbox, NEXT).start().await?;
    let all_done = |status: &outbox_tests::Status| {
        status.jobs == JobCounts::NONE && status.events.pending + status.events.dead == 0
    };
    outbox.wait_for_status("every job to be done", all_done).await?;

    for handlers in [&["once"][..], &["added"], &["removed"], &["name.old", "name.new"]] {
        assert_eq!(successes(outbox, handlers)?, labels(published.get()), "{handlers:?}");
    }
    Ok(())
}

async fn a_handler_moves_to_another_queue_and_back(outbox: &Outbox) -> Result<()> {
    // With one slot it falls behind, so there are open jobs to follow each move.
    let serve = |program, queue| {
        outbox.worker(program).args(["--queue", queue, "--concurrency", "1"]).start()
    };
    let old = serve(WORKER, "default").await?;
    let published = Cell::new(0);
    let traffic = async || outbox.publish(Moved(next_script(&published))).await;
    let deploys = async {
        wait_for_more(outbox, "moved").await?;
        let new = serve(NEXT, "mail").await?;
        wait_for_more(outbox, "moved").await?;
        old.stop().await?;
        wait_for_more(outbox, "moved").await?;

        let old = serve(WORKER, "default").await?;
        wait_for_more(outbox, "moved").await?;
        new.stop().await?;
        wait_for_more(outbox, "moved").await?;
        Ok(old)
    };
    let _old = alongside(deploys, traffic).await?;

    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(successes(outbox, &["moved"])?, labels(published.get()));
    Ok(())
}

async fn without_an_alias_jobs_die_visibly_and_a_late_alias_brings_them_back(
    outbox: &Outbox,
) -> Result<()> {
    let renamed = |label| outbox.publish(Renamed(Script::new(label)));
    start(outbox, WORKER).drain().await?;
    renamed("before").await?;
    relay(outbox).drain().await?;

    let careless = start(outbox, UNALIASED).start().await?;
    renamed("between").await?;
    outbox.settled().await?;
    let dead = outbox.dead_jobs().await?;
    assert_eq!(dead.len(), 2);
    assert!(dead.iter().all(|job| job.handler_id == "name.old" && job.error.contains("name.old")));
    assert_eq!(successes(outbox, &["name.new"])?, ["between"]);

    let _mended = start(outbox, NEXT).start().await?;
    renamed("beside").await?;
    careless.stop().await?;
    renamed("after").await?;
    let before = outbox.journal().wait_for(Phase::Succeeded, "name.new", "before").await?;
    assert!(dead.iter().any(|job| job.job_id == before.job_id), "its job id changed");
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(successes(outbox, &["name.new"])?, ["after", "before", "beside", "between"]);
    Ok(())
}

async fn one_of_two_services_is_down(outbox: &Outbox) -> Result<()> {
    let service = |program, name| {
        let options = ["--service", name, "--missing-grace", "100ms", "--retention", "100ms"];
        release(outbox, program).args(options)
    };
    let billing = service(WORKER, "billing").start().await?;
    let mut shipping = service(UNALIASED, "shipping").args(SAFE_LEASE).start().await?;
    outbox.publish(Renamed(Script::new(label(0)).then(wait_at("go")).only_in("name.old"))).await?;
    outbox.journal().wait_for_runs("name.old", 1).await?;

    drop(billing);
    let published = Cell::new(1);
    let outage = async {
        shipping.wait_for_log(EVICTED_ANOTHER).await?;
        let none_dead = async || Ok(outbox.status().await?.jobs.dead == 0);
        holds_for(Duration::from_secs(2), "no job is dead", none_dead).await
    };
    alongside(outage, async || outbox.publish(Renamed(next_script(&published))).await).await?;
    let waiting = JobCounts { open: u64::try_from(published.get())?, dead: 0 };
    let caught_up = async || Ok(successes(outbox, &["name.new"])? == labels(published.get()));
    wait_until("the service that is up to run its own jobs", caught_up).await?;
    outbox.wait_for_status("the other's jobs to wait", |status| status.jobs == waiting).await?;

    outbox.journal().open_gate("go")?;
    let _billing = service(WORKER, "billing").args(SAFE_LEASE).start().await?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(successes(outbox, &["name.old"])?, labels(published.get()));
    Ok(())
}

async fn a_binary_without_the_handler_relays_recovers_and_cleans_up(outbox: &Outbox) -> Result<()> {
    let first = worker(outbox).args(["--no-relay"]).start().await?;
    let mut relay = relay(outbox).args(["--retention", "100ms"]).start().await?;
    outbox.publish(Patient(Script::new("a").then(wait_at("go")).then(fail()))).await?;
    outbox.journal().wait_for_runs("patient", 1).await?;
    drop(first);
    relay.wait_for_log(EVICTED_ANOTHER).await?;

    // Once this one is deleted, clean-up has passed the older event and left it.
    outbox.publish(Optional(Script::new("needed by nobody"))).await?;
    wait_for_rows(outbox, 0, "outbox_events WHERE event_type = 'fixture.optional'").await?;
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 1, dead: 0 });

    outbox.journal().open_gate("go")?;
    worker(outbox).args(["--no-relay"]).args(SAFE_LEASE).drain().await?;
    assert_eq!(outbox.journal().attempts("patient")?, [1, 1, 2, 3]);
    assert_eq!(outbox.only_dead_job().await?.attempts, 3);
    Ok(())
}
