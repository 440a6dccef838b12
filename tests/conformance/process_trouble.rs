//! What an operator sees of an instance that a dead job holds up, and what discarding the job leaves.

use outbox_core::process;
use outbox_worker::admin::{InstanceStatus, Page};
use serde::{Deserialize, Serialize};

use crate::in_process::{Running, admin, builder};
use crate::process_support::{keyed, *};
use crate::support::*;

cases![
    a_dead_timer_shows_with_what_it_holds_up_and_goes_when_discarded,
    an_id_whose_start_is_dead_is_listed_and_counted,
    a_step_that_times_out_shows_with_its_instance,
];

#[derive(Serialize, Deserialize)]
struct Hanging;

#[process("hanging", attempts = 1, timeout = "200ms")]
impl Hanging {
    #[start("scripted.opened", by = id)]
    async fn opened(_: Begun) -> Self {
        std::future::pending().await
    }
}

async fn a_step_that_times_out_shows_with_its_instance(outbox: &Outbox) -> Result<()> {
    send(outbox, [keyed("opened", "1", "")]).await?;
    let running = Running::start(builder(outbox, &["hanging"])).await?;
    let admin = admin(outbox);
    wait_until("the instance to be stuck", async || Ok(admin.processes().await?[0].stuck() == 1))
        .await?;
    let found = admin.instance("hanging", "1").await?;
    assert_mentions(found.pending()[0].error().unwrap_or_default(), &["timed out"]);
    running.stop().await
}

async fn a_dead_timer_shows_with_what_it_holds_up_and_goes_when_discarded(
    outbox: &Outbox,
) -> Result<()> {
    let (gate, database) = (Gate::default(), outbox.database());
    send(outbox, [keyed("opened", "1", "set a 3600, set b 7200")]).await?;
    drain(outbox, &gate).await?;
    database.execute("UPDATE outbox_instances SET state = '7'").await?;
    let fire =
        "UPDATE outbox_events SET available_at = NULL WHERE payload LIKE '%\"timer\":\"a\"%'";
    database.execute(fire).await?;
    send(outbox, [keyed("noted", "1", "paid"), keyed("hinted", "1", "again")]).await?;
    drain(outbox, &gate).await?;

    let found = instance(outbox, "1").await?.context("no instance")?;
    let behind = "behind its key";
    assert_eq!(
        Vec::from_iter(found.pending().iter().map(|job| (job.name(), job.state()))),
        [("timer a", "dead"), ("scripted.noted", behind), ("scripted.hinted", behind)]
    );

    database.execute(r#"UPDATE outbox_instances SET state = '{"log":[]}'"#).await?;
    outbox.cli(["dead", "discard", found.pending()[0].job_id()]).run().await?;
    drain(outbox, &gate).await?;
    let found = instance(outbox, "1").await?.context("no instance")?;
    assert_eq!(Vec::from_iter(found.timers().iter().map(|timer| timer.name())), ["b"]);
    assert_eq!(log(outbox, "1").await?, ["paid", "again"]);
    Ok(())
}

async fn an_id_whose_start_is_dead_is_listed_and_counted(outbox: &Outbox) -> Result<()> {
    let events = [
        keyed("opened", "alone", "gated"),
        keyless("noted", "awaited", ""),
        keyed("opened", "awaited", "gated"),
    ];
    send(outbox, events).await?;
    drain(outbox, &Gate::default()).await?;

    let admin = admin(outbox);
    for instances in [admin.instances(), admin.instances().status(InstanceStatus::Waiting)] {
        let listed = instances.list(Page::new(0, 10)).await?;
        let mut ids = Vec::from_iter(listed.iter().map(|one| one.id()));
        ids.sort_unstable();
        assert_eq!(ids, ["alone", "awaited"]);
        for one in &listed {
            let shown = admin.instance(PROCESS, one.id()).await?;
            assert_eq!(shown.summary().status_since(), one.status_since());
            assert_eq!(admin.instances().id(one.id()).list(Page::new(0, 10)).await?.len(), 1);
        }
    }
    let counts = &admin.processes().await?[0];
    assert_eq!((counts.waiting(), counts.stuck()), (2, 2));
    Ok(())
}
