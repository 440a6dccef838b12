//! Processes and their instances.

use super::{
    Admin, InstanceDetails, InstanceStatus, InstanceSummary, Page, ProcessInfo, Result,
    invalid_input, not_found,
};
use crate::queue::instance::check_id;
use crate::store::admin::{AdminStore, InstanceFilter, Trouble};

/// Some instances of processes. Made by [`Admin::instances`].
#[derive(Clone, Debug)]
#[must_use = "it does nothing until it is listed"]
pub struct Instances {
    admin: Admin,
    process: Option<String>,
    filter: InstanceFilter,
}

impl Admin {
    /// Every process that is not retired, by name.
    pub async fn processes(&self) -> Result<Vec<ProcessInfo>> {
        Ok(self.store().await?.processes().await?)
    }

    /// The kept instances of every process, to narrow down and list.
    pub fn instances(&self) -> Instances {
        Instances { admin: self.clone(), process: None, filter: InstanceFilter::default() }
    }

    /// An instance's state, timers and history, and what it waits for.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) if there is no such process, or it keeps no such instance.
    pub async fn instance(&self, process: &str, id: &str) -> Result<InstanceDetails> {
        find(&*self.store().await?, process, id).await
    }

    /// Asks for an open instance to be cancelled. A worker then runs its `on_cancel` step, if it has
    /// one, and stops its timers. Returns the id of the event that carries the request, to wait for.
    ///
    /// # Errors
    ///
    /// As for [`instance`](Self::instance), or [`InvalidInput`](crate::ErrorKind::InvalidInput) if it is not open.
    pub async fn cancel_instance(&self, process: &str, id: &str) -> Result<String> {
        let store = self.store().await?;
        find(&store, process, id).await?;
        if let Some(event) = store.ask_to_cancel(process, id).await? {
            return Ok(event.to_string());
        }
        let status = find(&store, process, id).await?.summary().status().as_str();
        Err(invalid_input(format!(
            "only an open instance can be cancelled, and {process} {id:?} is {status}"
        )))
    }
}

impl Instances {
    /// Only those of this process.
    pub fn process(self, name: impl Into<String>) -> Self {
        Self { process: Some(name.into()), ..self }
    }

    /// Only those with exactly this id.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { filter: InstanceFilter { id: Some(id.into()), ..self.filter }, ..self }
    }

    /// Only those with this status.
    pub fn status(self, status: InstanceStatus) -> Self {
        Self { filter: InstanceFilter { status: Some(status), ..self.filter }, ..self }
    }

    /// Only those that have a dead job. It replaces [`idle`](Self::idle).
    pub fn stuck(self) -> Self {
        Self { filter: InstanceFilter { trouble: Some(Trouble::Stuck), ..self.filter }, ..self }
    }

    /// Only open ones that have no timer, and have had no event for a day. It replaces [`stuck`](Self::stuck).
    pub fn idle(self) -> Self {
        Self { filter: InstanceFilter { trouble: Some(Trouble::Idle), ..self.filter }, ..self }
    }

    /// A page of them, newest first by when each got its status.
    pub async fn list(&self, page: Page) -> Result<Vec<InstanceSummary>> {
        let store = self.admin.store().await?;
        let processes = known(&store, self.process.as_deref()).await?;
        if self.filter.id.as_deref().is_some_and(|id| check_id(id).is_err()) {
            return Ok(Vec::new());
        }
        Ok(store.instances(&processes, &self.filter, page).await?)
    }
}

/// The process that has this name, or else all.
async fn known(store: &AdminStore, name: Option<&str>) -> Result<Vec<String>> {
    let names = store.process_names().await?;
    match name {
        None => Ok(names),
        Some(name) if names.iter().any(|known| known == name) => Ok(vec![name.into()]),
        Some(name) if names.is_empty() => {
            Err(not_found(format!("no process is named {name:?}, as none is recorded")))
        }
        Some(name) => {
            Err(not_found(format!("no process is named {name:?}; there are: {}", names.join(", "))))
        }
    }
}

async fn find(store: &AdminStore, process: &str, id: &str) -> Result<InstanceDetails> {
    known(store, Some(process)).await?;
    let found = if check_id(id).is_ok() { store.instance(process, id).await? } else { None };
    found.ok_or_else(|| {
        not_found(format!("{process} has no instance {id:?}: no event has come for it, or it is past its retention, or erased"))
    })
}
