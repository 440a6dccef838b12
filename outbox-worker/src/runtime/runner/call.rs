//! One call of a handler, and what came of it.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use outbox_core::__private::{AnyTransaction, Invocation, StoredEvent, invoke};
use outbox_core::HandlerError;

use super::fate::{Needs, Outcome};
use super::lane::Route;
use crate::provisions::Provisions;

/// The events of one call, and what their jobs share.
#[derive(Clone, Copy)]
pub(super) struct Delivery<'a> {
    pub events: &'a [Arc<StoredEvent>],
    pub attempt: i64,
    pub replay: Option<i64>,
}

impl Route {
    /// What this build of the handler lacks to take these events.
    pub fn lacks(&self, events: &[Arc<StoredEvent>]) -> Option<Needs> {
        let takes = |event: &StoredEvent| {
            let mut types = self.handler.event_types.iter();
            types.any(|known| {
                known.name == event.event_type && event.version <= known.version.into()
            })
        };
        let event = events.iter().find(|event| !takes(event))?;
        Some(Needs { event_type: event.event_type.clone(), version: event.version })
    }

    pub async fn call<'a>(
        &'a self,
        provisions: &'a Provisions,
        delivery: Delivery<'a>,
        transaction: Option<AnyTransaction<'a>>,
    ) -> Outcome {
        let invocation = Invocation {
            events: delivery.events,
            handler_id: &self.handler_id,
            job_name: &self.job_name,
            attempt: u32::try_from(delivery.attempt).unwrap_or(u32::MAX),
            replay: delivery.replay,
            states: &provisions.states,
            transaction,
        };
        // Decoding and an error's `Display` are the user's code too.
        let call = invoke(self.handler, &provisions.middleware, &self.emissions, invocation)
            .map(|result| result.map_or_else(failure, |()| Outcome::Succeeded));
        let panicked = |panic: Box<_>| Outcome::Failed(format!("panicked: {}", message(&*panic)));
        AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(panicked)
    }
}

fn failure(error: HandlerError) -> Outcome {
    match error.requested_wait() {
        Some(wait) => Outcome::Deferred(wait),
        None if error.is_unrecoverable() => Outcome::Unrecoverable(error.to_string()),
        None => Outcome::Failed(error.to_string()),
    }
}

fn message(panic: &(dyn Any + Send)) -> &str {
    let formatted = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(formatted).unwrap_or("(no message)")
}
