//! Lets each of a service's duties fail and back off by itself, while the service goes on with the rest.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::supervisor::Service;
use crate::observe::backoff::Backoff;
use crate::store::Result;

/// The duties that failed when they were last tried, by name and by whom they are for.
#[derive(Default)]
pub(super) struct Duties(HashMap<(&'static str, i64), Failing>);

struct Failing {
    backoff: Backoff,
    retry_at: Instant,
    /// The database was away, so the other duties rest with this one.
    met_outage: bool,
    /// It has come up in this round.
    is_due: bool,
}

impl Duties {
    /// Gives `None` if the work fails, or is resting after a failure. `name` completes "… failed".
    pub async fn attempt<T>(
        &mut self,
        service: &Service,
        name: &'static str,
        id: i64,
        work: impl Future<Output = Result<T>>,
    ) -> Option<T> {
        let started = Instant::now();
        self.0.entry((name, id)).and_modify(|failing| failing.is_due = true);
        let mut resting = self.0.iter().filter(|(_, failing)| failing.retry_at > started);
        if resting.any(|(duty, failing)| *duty == (name, id) || failing.met_outage) {
            return None;
        }
        service.heartbeat();
        let result = work.await;
        let backoff = self.0.remove(&(name, id)).map(|failing| failing.backoff);
        match result {
            Ok(value) => {
                backoff.into_iter().for_each(|mut backoff| backoff.recovered());
                Some(value)
            }
            Err(error) => {
                let mut backoff = backoff.unwrap_or_else(|| service.vital_backoff(name));
                let met_outage = error.is_outage();
                // One that waits out its deadline must leave the others their share of the time.
                let retry_at = Instant::now() + backoff.failed(error).max(started.elapsed());
                self.0.insert((name, id), Failing { backoff, retry_at, met_outage, is_due: true });
                None
            }
        }
    }

    pub fn is_failing(&self, name: &'static str, id: i64) -> bool {
        self.0.contains_key(&(name, id))
    }

    /// Forgets the duties that no longer come up. Returns how soon one of the others is tried again.
    pub fn end_round(&mut self) -> Option<Duration> {
        self.0.retain(|_, failing| std::mem::take(&mut failing.is_due));
        let first = self.0.values().map(|failing| failing.retry_at).min()?;
        Some(first.saturating_duration_since(Instant::now()))
    }
}
