//! The catalog as a Mermaid flowchart.

use outbox_core::engine_api::{Described, Handler};

use super::document::{Subscriber, channel_names};

pub(crate) fn mermaid(described: &Described, handlers: &[&Handler]) -> String {
    let events = channel_names(described, handlers);
    let mut lines = vec!["flowchart LR".to_owned()];
    lines.extend(
        events.iter().enumerate().map(|(place, name)| format!("e{place}([\"{}\"])", label(name))),
    );
    for (place, handler) in handlers.iter().map(|handler| Subscriber::of(handler)).enumerate() {
        lines.push(format!("h{place}[\"{}\"]", handler.id));
        let received = handler.receives(&events);
        let taken = events.iter().enumerate().filter(|(_, name)| received.contains(name));
        lines.extend(taken.map(|(event, _)| format!("e{event} --> h{place}")));
        if let Some(target) = &handler.on_dead {
            let is_target =
                |other: &&Handler| other.id() == *target || other.aliases.contains(&&**target);
            let source = match handlers.iter().position(is_target) {
                Some(other) => format!("h{other}"),
                None => format!("d{place}[\"{}\"]", label(target).replace('"', "#34;")),
            };
            lines.push(format!("{source} -. dead .-> h{place}"));
        }
        if let Some(schedule) = handler.schedule {
            lines.push(format!("s{place}>\"{}\"] -.-> h{place}", label(&schedule)));
        }
    }
    lines.join("\n    ")
}

/// Labels are Markdown, in which stars would vanish. The macros allow no name that could end one.
fn label(text: &str) -> String {
    text.replace('*', "#42;")
}
