//! What a deploy would strand of the jobs and events that an earlier release stored.

use outbox_engine::worker_api::is_pattern;
use serde::Serialize;

use super::document::{Catalog, Message, Subscriber};
use super::schema::Comparison;

#[derive(Debug, Serialize)]
pub(crate) struct Break {
    pub problem: String,
    pub remedy: String,
}

pub(crate) fn breaks(old: &Catalog, new: &Catalog) -> Vec<Break> {
    let handlers = old.subscribers.iter().filter(|handler| handler.process.is_none());
    let handlers = handlers.filter_map(|handler| handler_break(handler, old, new));
    let processes = old.processes.iter().flat_map(|process| process.breaks(&new.processes));
    let payloads = old.messages.iter().filter_map(|message| payload_break(message, old, new));
    handlers.chain(processes).chain(payloads).collect()
}

fn heir<'c>(handler: &Subscriber, catalog: &'c Catalog) -> Option<&'c Subscriber> {
    catalog
        .subscribers
        .iter()
        .find(|other| other.names().any(|name| handler.names().any(|own| own == name)))
}

fn handler_break(handler: &Subscriber, old: &Catalog, new: &Catalog) -> Option<Break> {
    let id = &handler.id;
    let Some(successor) = heir(handler, new) else {
        let is_likely =
            |other: &&Subscriber| other.events == handler.events && heir(other, old).is_none();
        let likely: Vec<&str> =
            new.subscribers.iter().filter(is_likely).map(|other| other.id.as_str()).collect();
        let target = if likely.is_empty() { "its successor".into() } else { likely.join(" or ") };
        return Some(Break {
            problem: format!("handler {id} is gone, so its jobs would go dead"),
            remedy: format!(
                "if it was moved or renamed, give {target} `aliases = [\"{id}\"]`; \
                 if it was removed, run `handlers retire {id}` after the deploy"
            ),
        });
    };
    let dropped = handler.events.iter().find(|event| !successor.takes(event))?;
    if is_pattern(dropped) {
        return Some(Break {
            problem: format!(
                "handler {id} no longer takes all of {dropped}, so its jobs for the rest would go dead"
            ),
            remedy: "keep the pattern until none of those events is left".into(),
        });
    }
    Some(Break {
        problem: format!(
            "handler {id} no longer takes {dropped}, so its jobs for that would go dead"
        ),
        remedy: "keep taking it, through an `EventSet`, until none of those events is left".into(),
    })
}

fn payload_break(stored: &Message, old: &Catalog, new: &Catalog) -> Option<Break> {
    let (name, version) = (&stored.name, stored.version);
    let types: Vec<&Message> =
        new.messages.iter().filter(|message| message.name == *name).collect();
    let newest = types.iter().map(|message| message.version).max()?;
    if newest < version {
        return Some(Break {
            problem: format!(
                "{name} went back from version {version} to {newest}, so stored events would wait for ever"
            ),
            remedy: format!("keep version {version}, or go on to a higher one"),
        });
    }
    // As the worker does: down the upgrades to the stored version, or to a type that has none.
    let mut reading = newest;
    while reading > version
        && types.iter().any(|message| message.version == reading && message.upgrades)
    {
        reading -= 1;
    }
    let mut readers: Vec<_> =
        types.into_iter().filter(|message| message.version == reading).collect();
    if readers.iter().any(|reader| reader.rust_type == stored.rust_type) {
        readers.retain(|reader| reader.rust_type == stored.rust_type);
    }
    let written = stored.payload.as_ref()?;
    readers.into_iter().find_map(|Message { payload, rust_type, .. }| {
        let Some(accepted) = payload else {
            return Some(Break {
                problem: format!("{rust_type} has no schema, so stored {name} events cannot be checked against it"),
                remedy: "add `schema` to its `#[domain_event]`".into(),
            });
        };
        let misfit = Comparison::new(&old.definitions, &new.definitions).fits(written, accepted).err()?;
        let remedy = if version == newest {
            format!(
                "make the change optional, as with `#[serde(default)]`; or keep the old type, and give the \
                 new one `version = {}, upgrade_from = TheOldType`",
                version.saturating_add(1)
            )
        } else {
            format!("keep the type of version {version} as it was, and name it in the next one's `upgrade_from`")
        };
        Some(Break { problem: format!("stored {name} events of version {version} would not decode as {rust_type}: {misfit}"), remedy })
    })
}
