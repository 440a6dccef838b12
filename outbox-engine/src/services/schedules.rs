//! Makes the ticks of scheduled handlers. Every worker that serves one tries, and one succeeds.

use std::time::Duration;

use tokio::time::sleep;

use super::supervisor::{Ended, Service};
use crate::convert::{duration, millis};
use crate::queue::subscription::Subscription;
use crate::queue::timetable::Timetable;
use crate::store::{Result, Store};

/// How soon a resumed or changed schedule is noticed.
const MAX_REST: Duration = Duration::from_secs(5);

pub(super) async fn run(mut service: Service) -> Ended {
    let mut backoff = service.vital_backoff("making the ticks of schedules");
    let mut unreadable = service.backoff("reading a recorded schedule");
    let scheduled = scheduled(service.slots.served());
    while !service.is_stopping() {
        let round = make_due_ticks(&service.store, &scheduled, Duration::ZERO).await;
        let Some(round) = backoff.check(round).await else { continue };
        service.end_first_round();
        if let Some(cause) = round.unreadable {
            unreadable.failed(cause);
        }
        if round.ticked.is_empty() {
            sleep(round.next_in.min(service.settings.lease / 3)).await;
        } else {
            service.wakeups.jobs_due(&round.ticked);
        }
    }
    Ok(())
}

/// The ids of those that are on a schedule.
pub(crate) fn scheduled<'s>(subscriptions: impl Iterator<Item = &'s Subscription>) -> Vec<i64> {
    subscriptions.filter(|own| own.handler.schedule.is_some()).map(|own| own.id).collect()
}

pub(crate) struct Round {
    /// The subscriptions that got jobs.
    ticked: Vec<i64>,
    next_in: Duration,
    unreadable: Option<String>,
}

/// Goes by the database's clock, as if it were `ahead` by so much.
pub(crate) async fn make_due_ticks(
    store: &Store,
    subscriptions: &[i64],
    ahead: Duration,
) -> Result<Round> {
    let mut round = Round { ticked: Vec::new(), next_in: MAX_REST, unreadable: None };
    for recorded in store.schedules.active(subscriptions).await? {
        // A newer release may have recorded a zone that this one lacks. The other schedules go on.
        let timetable = match Timetable::new(&recorded.schedule, &recorded.time_zone) {
            Ok(timetable) => timetable,
            Err(cause) => {
                round.unreadable = Some(cause);
                continue;
            }
        };
        let now = recorded.now.saturating_add(millis(ahead));
        if store.schedules.make_ticks(&recorded, &timetable.due(recorded.last_tick, now)).await? {
            round.ticked.push(recorded.id);
        }
        if let Some(next) = timetable.next_after(now.max(recorded.last_tick)) {
            round.next_in = round.next_in.min(duration(next - now));
        }
    }
    Ok(round)
}
