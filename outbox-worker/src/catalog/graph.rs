//! The catalog as a Mermaid flowchart.

use outbox_core::engine_api::{Described, Handler};

use super::document::{Subscriber, channel_names};
use super::processes::Process;

pub(crate) fn mermaid(described: &Described, handlers: &[&Handler]) -> String {
    let events = channel_names(described, handlers);
    let mut lines = vec!["flowchart LR".to_owned()];
    lines.extend(
        events.iter().enumerate().map(|(place, name)| format!("e{place}([\"{}\"])", label(name))),
    );
    // The node of a handler, which may be another program's.
    let source_of = |target: &str, stand_in: String| {
        let is_target = |other: &&Handler| other.id() == target || other.aliases.contains(&target);
        match handlers.iter().position(is_target) {
            Some(other) => format!("h{other}"),
            None => format!("{stand_in}[\"{}\"]", label(target).replace('"', "#34;")),
        }
    };
    for (place, handler) in handlers.iter().enumerate() {
        if let Some(process) = Process::of(handler) {
            lines.push(format!("subgraph h{place} [\"process {}\"]", process.name));
            let mut edges = Vec::new();
            for (number, step) in process.steps.iter().enumerate() {
                let node = format!("h{place}s{number}");
                let timer = if step.kind == "on_timer" {
                    format!(" {}", step.trigger)
                } else {
                    String::new()
                };
                lines.push(format!(
                    "    {node}[\"{}{timer}: {}\"]",
                    step.kind,
                    label(&step.method)
                ));
                if let Some(target) = &step.on_dead {
                    edges.push(format!(
                        "{} -. dead .-> {node}",
                        source_of(target, format!("d{node}"))
                    ));
                } else if let Some(event) =
                    events.iter().position(|&name| name == step.trigger && timer.is_empty())
                {
                    edges.push(format!("e{event} --> {node}"));
                }
            }
            lines.push("end".into());
            lines.extend(edges);
        }
        if handler.process.is_some() {
            continue;
        }
        let handler = Subscriber::of(handler);
        lines.push(format!("h{place}[\"{}\"]", handler.id));
        let received = handler.receives(&events);
        let taken = events.iter().enumerate().filter(|(_, name)| received.contains(name));
        lines.extend(taken.map(|(event, _)| format!("e{event} --> h{place}")));
        if let Some(target) = &handler.on_dead {
            lines.push(format!("{} -. dead .-> h{place}", source_of(target, format!("d{place}"))));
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
