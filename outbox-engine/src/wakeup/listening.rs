//! Learning from the database of work that other processes made: by notification, and by polling.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use tokio::time::{sleep, timeout};

use super::Wakeups;
use super::pacing::ScanPacer;
use crate::observe::backoff::Backoff;
use crate::store::Result;
use crate::store::roles::Notification;

impl Wakeups {
    pub async fn listen(&self) -> ! {
        let mut backoff = Backoff::new("listening for work", self.timing.0);
        let has_heard = AtomicBool::new(false);
        let hear = |notification| {
            has_heard.store(true, Ordering::Relaxed);
            match notification {
                #[cfg(feature = "postgres")]
                Notification::Events => {
                    tracing::debug!(channel = "outbox_events", "woken by a notification");
                    self.events_due.notify_one();
                }
                #[cfg(feature = "postgres")]
                Notification::Jobs(subscriptions) => {
                    tracing::debug!(channel = "outbox_jobs", "woken by a notification");
                    self.jobs_due(&subscriptions);
                }
                Notification::Anything => {
                    self.events_due.notify_one();
                    self.anything_due();
                }
            }
        };
        loop {
            let Err(error) = self.store.notifications.listen(&hear).await;
            if has_heard.swap(false, Ordering::Relaxed) {
                backoff.recovered();
            }
            sleep(backoff.failed(error)).await;
        }
    }

    /// Looks from the start of each queue for jobs that nobody told of. With `makes_offers`, it also
    /// looks for those that the offers have passed over.
    pub async fn poll(&self, makes_offers: bool) -> ! {
        let mut backoff = Backoff::new("looking for jobs", self.timing.0);
        let mut pacer = ScanPacer::default();
        loop {
            let started = Instant::now();
            if backoff.check(self.poll_once(makes_offers).await).await.is_some() {
                let rest = self.timing.poll_rest(pacer.rest_after(started.elapsed()));
                timeout(rest, self.poll_due.notified()).await.ok();
            }
        }
    }

    async fn poll_once(&self, makes_offers: bool) -> Result<()> {
        let subscriptions = self.claimed_directly(&self.subscriptions);
        if !subscriptions.is_empty() {
            (self.on_jobs_due)(&self.store.queue.first_due(&subscriptions).await?);
        }
        if let Some(channel) = self.channel.as_ref().filter(|_| makes_offers)
            && channel.offers.rescan().await?
        {
            self.offers_due();
        }
        Ok(())
    }
}
