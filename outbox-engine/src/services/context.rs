//! What the services of one worker share.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};

use super::slots::Slots;
use crate::observe::backoff::Backoff;
use crate::observe::deaths::Deaths;
use crate::observe::health::HealthState;
use crate::plan::Plan;
use crate::scheduler::lease::{EvictionGuard, LeaseTiming};
use crate::settings::Settings;
use crate::store::leases::{Registration, new_worker_id};
use crate::store::roles::Detail;
use crate::store::{Activity, Store, Streak};
use crate::wakeup::Wakeups;

pub(super) struct Context {
    pub settings: Settings,
    pub timing: LeaseTiming,
    pub registration: Registration,
    /// The ids of the handlers that this program has, and was told to leave to other processes.
    pub left_to_others: Vec<String>,
    pub detail: Detail,
    pub store: Store,
    pub slots: Arc<Slots>,
    pub wakeups: Wakeups,
    pub health: Arc<HealthState>,
    pub eviction_guard: Mutex<EvictionGuard>,
    /// A claim has failed, and may have committed all the same.
    pub reconcile_due: Notify,
    /// The outbox no longer has this worker's handlers.
    pub record_lost: Notify,
    pub deaths: Deaths,
    pub reported: Reported,
    pub stopping: watch::Sender<bool>,
}

/// A subscription, and an event type that its handler has published.
pub(super) type Emission = (i64, Cow<'static, str>);

/// What the reporter has written so far. It outlives that service, for the last report at a stop.
pub(super) struct Reported {
    pub reporter: i64,
    /// Held during a report. One that is cut short may have been written, and would be counted again.
    pub writing: tokio::sync::Mutex<()>,
    pub activity: Mutex<Activity>,
    /// The longest that the relay has found an event waiting, in milliseconds. This one is still to be written.
    pub relay_wait_ms: AtomicI64,
    pub streaks: Mutex<HashMap<i64, Streak>>,
    /// When each was last written. One stays here as `None` until it is, as a write may be cut short.
    pub emissions: Mutex<HashMap<Emission, Option<Instant>>>,
}

impl Context {
    /// Call it on the services' runtime, to which the store's connections will belong.
    pub fn new(plan: &mut Plan, application: Handle, events_due: Arc<Notify>) -> Self {
        let mut store = Store::for_worker(&plan.pool, plan.settings.lease);
        if let Some(pool) = &plan.listen_pool {
            store.notifications = Store::for_worker(pool, plan.settings.lease).notifications;
        }
        let (timing, detail) = (LeaseTiming(plan.settings.lease), plan.detail());
        let slots = Slots::new(plan, &store, application);
        let transport = plan.recorded.transport.take();
        let subscriptions = slots.served().map(|served| served.id).collect();
        let scheduled = Arc::clone(&slots);
        let on_jobs_due = Box::new(move |due: &[_]| scheduled.expect(due));
        let (writing, activity, relay_wait_ms, streaks, emissions) = Default::default();
        Self {
            wakeups: Wakeups::new(
                &store,
                subscriptions,
                transport,
                timing,
                events_due,
                on_jobs_due,
                &plan.health,
            ),
            eviction_guard: Mutex::default(),
            reconcile_due: Notify::new(),
            record_lost: Notify::new(),
            deaths: Deaths::default(),
            reported: Reported {
                reporter: new_worker_id(),
                writing,
                activity,
                relay_wait_ms,
                streaks,
                emissions,
            },
            stopping: watch::Sender::new(false),
            settings: plan.settings.clone(),
            timing,
            registration: plan.recorded.registration.clone(),
            left_to_others: plan.left_to_others.clone(),
            detail,
            store,
            slots,
            health: Arc::clone(&plan.health),
        }
    }

    /// Logs the counts of what has been kept out of the log. With no time, all of them.
    pub fn log_counts(&self, now: Option<Instant>) {
        self.slots.log_counts(now);
        self.deaths.log_counts(now);
    }

    pub fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }

    /// For a task that the worker can do without for a while.
    pub fn backoff(&self, task: impl Into<Cow<'static, str>>) -> Backoff {
        Backoff::new(task, self.settings.lease)
    }

    /// For a task without which the worker is not ready.
    pub fn vital_backoff(&self, task: impl Into<Cow<'static, str>>) -> Backoff {
        self.backoff(task).vital_to(&self.health)
    }
}
