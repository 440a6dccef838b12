//! `Admin` on dead jobs and dead events.

use outbox_worker::ErrorKind;
use outbox_worker::admin::Page;

use crate::admin::{HOUR, failure};
use crate::in_process::admin;
use crate::support::*;

cases![
    dead_jobs_are_filtered_retried_and_discarded,
    dead_events_are_filtered_retried_and_discarded,
];

async fn dead_jobs_are_filtered_retried_and_discarded(outbox: &Outbox) -> Result<()> {
    let errors = ["card 1 refused", "card 2 refused", "card 3 refused", "no account"];
    let script = |error: &str| Script::new(error).then(Step::GiveUp(error.into()));
    outbox.publish_all(errors.map(script).map(Basic)).await?;
    outbox.worker(WORKER).drain().await?;
    let admin = admin(outbox);
    let all = admin.dead_jobs();
    let causes = all.causes().await?;
    let causes = Vec::from_iter(causes.iter().map(|cause| (cause.cause(), cause.jobs())));
    assert_eq!(causes, [("card # refused", 3), ("no account", 1)]);
    assert_eq!(all.clone().handler("basic").since(HOUR).count().await?, 4);
    assert_eq!(all.clone().handler("mail").count().await?, 0);
    let cards = all.clone().error_contains("REFUSED");
    let jobs = cards.list(Page::ALL).await?;
    assert_eq!((jobs.len(), jobs[0].handler_id(), jobs[0].attempts()), (3, "basic", 1));
    let page = cards.list(Page::new(1, 1)).await?;
    assert_eq!(Vec::from_iter(page.iter().map(|job| job.job_id())), [jobs[1].job_id()]);

    let id = jobs[0].job_id();
    failure(all.clone().handler("nobody").discard(), ErrorKind::NotFound).await?;
    failure(admin.discard_jobs([id, "nonsense"]), ErrorKind::InvalidInput).await?;
    for unknown in [format!("{id}x"), format!("{id}\0")] {
        failure(admin.discard_jobs([id, &unknown]), ErrorKind::NotFound).await?;
    }
    assert_eq!(admin.discard_jobs([""; 0]).await?, 0);
    assert_eq!(all.count().await?, 4);

    assert_eq!(admin.discard_jobs([id, id]).await?, 1);
    assert_eq!(admin.retry_jobs([jobs[1].job_id()]).await?, 1);
    let mut progress = Vec::new();
    assert_eq!(cards.retry().on_progress(|done| progress.push(done)).await?, 1);
    assert_eq!(progress, [1]);
    assert_eq!(all.cause("no account").discard().await?, 1);
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 2, dead: 0 });
    Ok(())
}

async fn dead_events_are_filtered_retried_and_discarded(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(labels(4).into_iter().map(Script::new).map(Added)).await?;
    outbox.worker(WORKER).drain().await?;
    age_events(outbox, "0003", "2 hours").await?;
    let admin = admin(outbox);
    let all = admin.dead_events();
    let types = all.types().await?;
    let types = Vec::from_iter(types.iter().map(|one| (one.event_type(), one.events())));
    assert_eq!(types, [("fixture.added", 4)]);
    assert_eq!(all.clone().event_type("other").count().await?, 0);
    failure(all.clone().event_type("\0").discard(), ErrorKind::InvalidInput).await?;

    let recent = all.clone().since(HOUR);
    let events = recent.list(Page::new(0, 2)).await?;
    assert_eq!(admin.discard_events([events[0].event_id()]).await?, 1);
    let both = events.iter().map(|event| event.event_id());
    failure(admin.retry_events(both), ErrorKind::NotFound).await?;
    assert_eq!(admin.retry_events([events[1].event_id()]).await?, 1);
    assert_eq!(recent.retry().await?, 1);
    assert_eq!(all.discard().await?, 1);
    assert_eq!(event_statuses(outbox).await?, ["pending", "pending"]);
    Ok(())
}
