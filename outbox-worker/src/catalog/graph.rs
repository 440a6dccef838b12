//! The catalog as a Mermaid flowchart.

use std::collections::BTreeSet;

use outbox_core::engine_api::{Described, Handler};

use super::document::Subscriber;

/// Names go into the labels as they are: the macros allow none that could end one.
pub(crate) fn mermaid(described: &Described, handlers: &[&Handler]) -> String {
    let events: BTreeSet<&str> = described.events.iter().map(|(record, _)| record.name).collect();
    let mut lines = vec!["flowchart LR".to_owned()];
    lines.extend(events.iter().enumerate().map(|(place, name)| format!("e{place}([\"{name}\"])")));
    for (place, handler) in handlers.iter().map(|handler| Subscriber::of(handler)).enumerate() {
        lines.push(format!("h{place}[\"{}\"]", handler.id));
        let taken = events
            .iter()
            .enumerate()
            .filter(|(_, name)| handler.events.iter().any(|event| event == *name));
        lines.extend(taken.map(|(event, _)| format!("e{event} --> h{place}")));
        if let Some(schedule) = handler.schedule {
            // Labels are Markdown, in which stars would vanish.
            lines.push(format!("s{place}>\"{}\"] -.-> h{place}", schedule.replace('*', "#42;")));
        }
    }
    lines.join("\n    ")
}
