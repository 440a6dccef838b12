//! Learning of work that other processes made: by notification, and by looking.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::sleep;

use super::Shared;
use crate::store::Hint;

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
    if subscriptions.is_empty() {
        return;
    }
    let mut trouble = shared.minor_trouble("looking for jobs");
    let every = SURVEY_EVERY.min(shared.settings.lease / 4);
    loop {
        if !shared.takes_offers() {
            let Some(heads) = trouble.check(shared.store.survey(&subscriptions).await).await else {
                continue;
            };
            shared.board.expect(heads);
        }
        tokio::time::timeout(every, shared.survey_due.notified()).await.ok();
    }
}
