//! A job dies under a worker of the last release, which knows nothing of `#[on_dead]`.

use crate::support::*;

cases![a_death_under_an_old_worker_gets_its_reaction: unmigrated];

async fn a_death_under_an_old_worker_gets_its_reaction(outbox: &Outbox) -> Result<()> {
    install_format_1(outbox).await?;
    outbox.record_handlers(env!("CARGO_BIN_EXE_fixture-audited")).await?;
    let labels = ["0", "1", "2"];
    let dying = |label| Once(Script::new(label).then(Step::Fail("no".into())).only_in("once"));
    outbox.publish_all(labels.map(dying)).await?;
    old_worker(outbox).drain().await?;
    assert_eq!(outbox.dead_jobs().await?.len(), 3);

    auditor(outbox).drain().await?;
    assert_eq!(outbox.journal().successes("once.undo")?, labels);
    assert!(outbox.dead_jobs().await?.is_empty());
    Ok(())
}
