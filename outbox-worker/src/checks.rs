//! Mistakes in a binary's handlers that the compiler cannot see.

use std::collections::HashMap;

use outbox_core::__private::{DatabaseKind, Handler, Need, Schedule, States};

use crate::Error;

/// Names a handler and where it was written.
pub(crate) fn point_at(handler: &Handler) -> String {
    format!("{} ({})", handler.id(), handler.location)
}

pub(crate) fn names(handlers: &[&'static Handler]) -> Result<(), Error> {
    if handlers.is_empty() {
        return Err(Error::new(
            crate::ErrorKind::Handlers,
            "this program has no handlers: the linker drops a crate that nothing mentions, so name \
             each in `main!(budgets, notifications)` or with `use budgets as _;`",
        ));
    }
    let mut owners = HashMap::new();
    for (place, handler) in handlers.iter().enumerate() {
        let aliases = handler.aliases.iter().map(|&alias| alias.to_owned());
        for name in aliases.chain([handler.id()]) {
            if let Some(first) = owners.insert(name.clone(), place).filter(|&first| first != place)
            {
                return Err(Error::new(
                    crate::ErrorKind::Handlers,
                    format!(
                        "duplicate handler id {name}: it names both {} and {}; give one another `id`",
                        point_at(handlers[first]),
                        point_at(handler),
                    ),
                ));
            }
        }
    }
    Ok(())
}

pub(crate) fn needs(
    handler: &Handler,
    states: &States,
    database: DatabaseKind,
) -> Result<(), Error> {
    if let Some(schedule) = handler.schedule {
        let refuse = |cause| {
            Error::new(
                crate::ErrorKind::Handlers,
                format!("handler {}: {cause}", point_at(handler)),
            )
        };
        ticks(schedule).map_err(refuse)?;
    }
    for need in handler.needs {
        match *need {
            Need::State { type_id, type_name } if !states.contains(type_id()) => {
                return Err(Error::new(
                    crate::ErrorKind::Handlers,
                    format!(
                        "handler {} takes `State<{}>`, which the worker was not given: pass one to \
                     `main!(…; state: …)` or to the builder's `state`",
                        point_at(handler),
                        type_name(),
                    ),
                ));
            }
            Need::Transaction(wanted) if wanted != database => {
                return Err(Error::new(
                    crate::ErrorKind::Handlers,
                    format!(
                        "handler {} takes a {wanted} transaction, but the database is {database}",
                        point_at(handler),
                    ),
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

#[cfg(feature = "schedules")]
fn ticks(Schedule { cron, time_zone }: Schedule) -> Result<(), String> {
    let first = crate::timetable::Timetable::new(cron, time_zone)?.next_after(0);
    first.map(drop).ok_or_else(|| format!("the schedule {cron:?} names no date that exists"))
}

#[cfg(not(feature = "schedules"))]
fn ticks(_: Schedule) -> Result<(), String> {
    Err("a schedule needs the `schedules` feature of domain-outbox-worker".into())
}

/// A queue whose handlers were all removed is still known, and serving it lets them be found missing.
pub(crate) fn queues(
    served: &[String],
    handlers: &[&Handler],
    mut known: Vec<String>,
) -> Result<(), Error> {
    known.extend(handlers.iter().map(|handler| handler.queue.to_owned()));
    known.sort_unstable();
    known.dedup();
    match served.iter().find(|queue| !known.contains(queue)) {
        Some(queue) => Err(Error::new(
            crate::ErrorKind::Settings,
            format!("no handler is on the queue {queue:?}; the queues are: {}", known.join(", ")),
        )),
        None => Ok(()),
    }
}
