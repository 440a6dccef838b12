//! Reading and cancelling the instances of processes.

use std::fmt::Display;
use std::time::SystemTime;

use outbox_core::engine_api::Versioned;
use outbox_core::{Database, Process};

use super::TestOutbox;
use crate::admin::{HistoryEntry, InstanceDetails, InstanceStatus};
use crate::{Error, ErrorKind};

/// An instance of the process `P` that has started. Made by [`TestOutbox::instance`].
#[derive(Debug)]
pub struct Instance<P> {
    state: P,
    details: InstanceDetails,
}

impl<P> Instance<P> {
    /// Its state, as the next step would get it.
    pub fn state(&self) -> &P {
        &self.state
    }

    /// Whether it is open, finished or cancelled.
    pub fn status(&self) -> InstanceStatus {
        self.details.summary().status()
    }

    /// What it was finished with.
    pub fn outcome(&self) -> Option<&str> {
        self.details.summary().outcome()
    }

    /// The names of the timers that are set, the first due first.
    pub fn timers(&self) -> Vec<&str> {
        self.details.timers().iter().map(|timer| timer.name()).collect()
    }

    /// When a timer is due, if it is set. [`advance`](TestOutbox::advance) brings that nearer.
    pub fn due_at(&self, timer: &str) -> Option<SystemTime> {
        self.details.timers().iter().find(|set| set.name() == timer)?.due_at()
    }

    /// What each event has done to it, oldest first.
    pub fn history(&self) -> &[HistoryEntry] {
        self.details.history()
    }
}

impl<DB: Database> TestOutbox<DB> {
    /// The instance of the process `P` that has this id, if it has started.
    pub async fn instance<P: Process>(
        &self,
        id: impl Display,
    ) -> Result<Option<Instance<P>>, Error> {
        let id = id.to_string();
        let Some(details) = self.worker.instance(P::NAME, &id).await? else { return Ok(None) };
        let Some(json) = details.state() else { return Ok(None) };
        let state = <P as Versioned>::read(details.version(), json);
        Ok(Some(Instance {
            state: state.map_err(|error| Error::new(ErrorKind::InvalidInput, error))?,
            details,
        }))
    }

    /// Asks to cancel an instance, as `process cancel` does. The next run carries that out.
    ///
    /// # Errors
    ///
    /// The instance is not open.
    pub async fn cancel_instance<P: Process>(&self, id: impl Display) -> Result<(), Error> {
        let id = id.to_string();
        match self.worker.cancel_instance(P::NAME, &id).await? {
            true => Ok(()),
            false => Err(Error::new(
                ErrorKind::InvalidInput,
                format!("{} has no open instance {id:?}", P::NAME),
            )),
        }
    }
}
