//! Steps that fail, and early events that give up.

use outbox_core::{HandlerResult, Job};

use crate::in_process::{Running, admin};
use crate::process_support::{keyed, *};
use crate::support::*;

cases![
    a_failed_step_changes_nothing_and_shows_with_its_instance: slow,
    a_dead_early_step_holds_its_instance_and_no_other: slow,
    an_early_event_gives_up_and_holds_up_no_later_start,
    middleware_that_swallows_a_failure_stores_none_of_it,
];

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
