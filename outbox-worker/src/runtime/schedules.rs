//! Makes the ticks of scheduled handlers. Every worker that serves one tries, and one succeeds.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::sleep;

use super::Shared;
use super::trouble::Trouble;
use crate::Error;
use crate::store::{Enrolment, Store, duration, millis};
use crate::timetable::Timetable;

/// How soon a resumed or changed schedule is noticed.
const LATEST_LOOK: Duration = Duration::from_secs(5);

/// Drops `first_round` once the ticks that were missed have been made.
pub(super) async fn tick(shared: Arc<Shared>, first_round: oneshot::Sender<()>) {
    if scheduled(&shared.enrolment).is_empty() {
        return;
    }
    let mut trouble = shared.trouble("making the ticks of schedules");
    let mut reading = Trouble::new("reading a recorded schedule", shared.settings.lease);
    let mut first_round = Some(first_round);
    while !*shared.stopping.borrow() {
        let round = make_due_ticks(&shared.store, &shared.enrolment, Duration::ZERO).await;
        let Some(round) = trouble.check(round).await else { continue };
        first_round.take();
        if let Some(cause) = round.unreadable {
            reading.note(cause);
        }
        if round.ticked.is_empty() {
            sleep(round.next_in.min(shared.settings.lease / 3)).await;
        } else {
            shared.jobs_due(&round.ticked);
        }
    }
}

fn scheduled(enrolment: &Enrolment) -> Vec<i64> {
    let on_schedule =
        enrolment.served().filter(|subscription| subscription.handler.schedule.is_some());
    on_schedule.map(|subscription| subscription.id).collect()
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
    enrolment: &Enrolment,
    ahead: Duration,
) -> Result<Round, Error> {
    let mut round = Round { ticked: Vec::new(), next_in: LATEST_LOOK, unreadable: None };
    for recorded in store.schedules(&scheduled(enrolment)).await? {
        // A newer release may have recorded a zone that this one lacks. The other schedules go on.
        let timetable = match Timetable::new(&recorded.schedule, &recorded.time_zone) {
            Ok(timetable) => timetable,
            Err(cause) => {
                round.unreadable = Some(cause);
                continue;
            }
        };
        let now = recorded.now.saturating_add(millis(ahead));
        if store.make_ticks(&recorded, &timetable.due(recorded.last_tick, now)).await? {
            round.ticked.push(recorded.id);
        }
        if let Some(next) = timetable.next_after(now.max(recorded.last_tick)) {
            round.next_in = round.next_in.min(duration(next - now));
        }
    }
    Ok(round)
}
