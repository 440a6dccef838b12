//! Mistakes in a program's handlers that the compiler cannot see.

use std::collections::HashMap;

use outbox_core::engine_api::{DatabaseKind, Need, Schedule, States};

use crate::executor::handler::{Code, Handler};
use crate::store::registry::Refusal;
use crate::{Error, ErrorKind};

pub(super) fn mistake(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Handlers, message)
}

pub(super) fn any_linked(handlers: &[Handler]) -> Result<(), Error> {
    if handlers.is_empty() {
        return Err(mistake(
            "this program has no handlers: the linker drops a crate that nothing mentions, so name \
             each in `main!(budgets, notifications)` or with `use budgets as _;`",
        ));
    }
    Ok(())
}

pub(super) fn distinct_names(handlers: &[Handler]) -> Result<(), Error> {
    let mut owners = HashMap::new();
    for (place, Handler { spec, .. }) in handlers.iter().enumerate() {
        for name in spec.names() {
            if let Some(first) = owners.insert(name, place).filter(|&first| first != place) {
                return Err(mistake(format!(
                    "duplicate handler id {name}: it names both {} and {}; give one another `id`",
                    handlers[first].spec.describe(),
                    spec.describe(),
                )));
            }
        }
    }
    Ok(())
}

/// `whole` is what the handlers are linked into.
pub(super) fn known_ids(ids: &[String], linked: &[Handler], whole: &str) -> Result<(), Error> {
    let known: Vec<&str> = linked.iter().map(|handler| &*handler.spec.id).collect();
    match ids.iter().find(|id| !known.contains(&id.as_str())) {
        Some(id) => Err(mistake(format!(
            "no handler has the id {id:?}; those linked into this {whole} are: {}",
            known.join(", ")
        ))),
        None => Ok(()),
    }
}

pub(super) fn taken_over_ids(ids: &[String], handlers: &[Handler]) -> Result<(), Error> {
    let is_own =
        |id: &&String| handlers.iter().any(|handler| handler.spec.names().any(|name| name == *id));
    match ids.iter().find(|id| !is_own(id)) {
        Some(id) => {
            let message = format!(
                "cannot take over {id:?}: none of this worker's handlers has that id or alias"
            );
            Err(Error::new(ErrorKind::Settings, message))
        }
        None => Ok(()),
    }
}

/// Whether the worker has all that the handler takes.
pub(super) fn needs(
    handler: &Handler,
    states: &States,
    database: DatabaseKind,
) -> Result<(), Error> {
    let Code::Function(function) = handler.code else { return Ok(()) };
    let handler = handler.spec.describe();
    if let Some(schedule) = function.schedule {
        has_ticks(schedule).map_err(|cause| mistake(format!("handler {handler}: {cause}")))?;
    }
    for need in function.needs {
        match *need {
            Need::State { type_id, type_name } if !states.contains(type_id()) => {
                return Err(mistake(format!(
                    "handler {handler} takes `State<{}>`, which the worker was not given: pass one to \
                     `main!(…; state: …)` or to the builder's `state`",
                    type_name(),
                )));
            }
            Need::Transaction(wanted) if wanted != database => {
                return Err(mistake(format!(
                    "handler {handler} takes a {wanted} transaction, but the database is {database}"
                )));
            }
            _ => {}
        }
    }
    Ok(())
}

#[cfg(feature = "schedules")]
fn has_ticks(Schedule { cron, time_zone }: Schedule) -> Result<(), String> {
    let first = crate::queue::timetable::Timetable::new(cron, time_zone)?.next_after(0);
    first.map(drop).ok_or_else(|| format!("the schedule {cron:?} names no date that exists"))
}

#[cfg(not(feature = "schedules"))]
fn has_ticks(_: Schedule) -> Result<(), String> {
    Err("a schedule needs the `schedules` feature of domain-outbox-worker".into())
}

/// A queue whose handlers were all removed is still known, and serving it lets them be found missing.
pub(super) fn known_queues(
    served: &[String],
    handlers: &[Handler],
    mut known: Vec<String>,
) -> Result<(), Error> {
    known.extend(handlers.iter().map(|handler| handler.spec.queue.clone()));
    known.sort_unstable();
    known.dedup();
    match served.iter().find(|queue| !known.contains(queue)) {
        Some(queue) => {
            let message = format!(
                "no handler is on the queue {queue:?}; the queues are: {}",
                known.join(", ")
            );
            Err(Error::new(ErrorKind::Settings, message))
        }
        None => Ok(()),
    }
}

pub(super) fn explain(refusal: Refusal) -> Error {
    mistake(match refusal {
        Refusal::OneSubscription([one, other]) => format!(
            "handlers {} and {} have names that were recorded as aliases of one handler; give one of \
             them a new `id`",
            one.describe(),
            other.describe(),
        ),
        Refusal::Taken { handler, name, by } => format!(
            "handler {} cannot have the id {name}: the service {} has it for {}, and ids are global to an \
             outbox. Give this handler another `id`; or, if the handler has moved here with its jobs, \
             start once with `--take-over {name}` (the builder's `take_over`)",
            handler.describe(),
            by.service,
            by.function_path.as_deref().unwrap_or("a handler of other events"),
        ),
    })
}
