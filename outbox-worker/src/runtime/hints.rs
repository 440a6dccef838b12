//! Learning of work that other processes made: by notification, and by looking.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::Shared;
use super::pace::Pace;
use crate::store::{Hint, Result};

const SURVEY_EVERY: Duration = Duration::from_secs(1);

pub(super) async fn listen(shared: Arc<Shared>) {
    if shared.broker.is_some() && !shared.settings.relay {
        return;
    }
    let mut trouble = shared.minor_trouble("listening for work");
    let heard = AtomicBool::new(false);
    let hear = |hint| {
        heard.store(true, Ordering::Relaxed);
        match hint {
            Hint::Events => shared.events_due.notify_one(),
            Hint::Jobs(subscriptions) => shared.jobs_due(&subscriptions),
            Hint::Anything => {
                shared.events_due.notify_one();
                shared.survey_due.notify_one();
                shared.jobs_due(&[]);
            }
        }
    };
    loop {
        let Err(error) = shared.store.listen(&hear).await;
        if heard.swap(false, Ordering::Relaxed) {
            trouble.recovered();
        }
        sleep(trouble.note(error)).await;
    }
}

pub(super) async fn survey(shared: Arc<Shared>) {
    let subscriptions = shared.board.subscriptions();
    let mut trouble = shared.minor_trouble("looking for jobs");
    let lease = shared.settings.lease;
    let mut pace = Pace::default();
    loop {
        let started = Instant::now();
        if trouble.check(look(&shared, &subscriptions).await).await.is_some() {
            let rest = pace.rest_after(started.elapsed());
            let rest = rest.clamp(SURVEY_EVERY.min(lease / 4), lease / 2);
            timeout(rest, shared.survey_due.notified()).await.ok();
        }
    }
}

async fn look(shared: &Shared, subscriptions: &[i64]) -> Result<()> {
    if !subscriptions.is_empty() && !shared.takes_offers() {
        shared.board.expect(shared.store.survey(subscriptions).await?);
    }
    if let Some(broker) = shared.broker.as_ref().filter(|_| shared.settings.relay)
        && shared.store.survey_offers().await?
    {
        broker.offers_due.notify_one();
    }
    Ok(())
}
