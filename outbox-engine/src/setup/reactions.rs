//! Mistakes in what a handler of `#[on_dead]` names.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::checks::mistake;
use crate::Error;
use crate::queue::subscription::{HandlerSpec, Takes};

/// `linked` are all the program's handlers, and `recorded` the names that the outbox knows.
pub(super) fn check(
    handler: &HandlerSpec,
    linked: &[Arc<HandlerSpec>],
    recorded: &BTreeSet<String>,
) -> Result<(), Error> {
    let Some(name) = handler.reaction.map(|reaction| reaction.target) else { return Ok(()) };
    let refuse = |flaw: String| {
        Err(mistake(format!("handler {} has `on_dead({name:?})`, but {flaw}", handler.describe())))
    };
    let Some(target) = target_of(handler, linked) else {
        if recorded.contains(name) {
            return Ok(());
        }
        let others = linked.iter().map(|other| other.id.as_str()).filter(|id| *id != handler.id);
        return refuse(format!(
            "no handler has that id or alias. If it is another service's, `migrate` or start that one \
             first. The other ids in this program are: {}",
            Vec::from_iter(others).join(", ")
        ));
    };
    let chain = std::iter::successors(Some(target), |reaction| target_of(reaction, linked));
    if chain.take(linked.len()).any(|other| other.id == handler.id) {
        return refuse(
            "that leads back to itself, so it would never run: name a handler of events".into(),
        );
    }
    let is_shared = |own: &Takes| {
        target.takes.iter().any(|other| {
            other.selector.matches(own.selector.name())
                || own.selector.matches(other.selector.name())
        })
    };
    if !handler.takes.iter().any(is_shared) {
        let taken = Vec::from_iter(target.takes.iter().map(|takes| takes.selector.name()));
        return refuse(format!(
            "takes none of that handler's events, which are {}: take one of them, or `RawEvent`",
            taken.join(", ")
        ));
    }
    Ok(())
}

fn target_of<'l>(handler: &HandlerSpec, linked: &'l [Arc<HandlerSpec>]) -> Option<&'l HandlerSpec> {
    let target = handler.reaction?.target;
    linked.iter().map(Arc::as_ref).find(|other| other.names().any(|name| name == target))
}
