//! `event show` and `event find`.

use anyhow::Context;
use serde::Serialize;
use serde_json::value::RawValue;

use super::arguments::EventAction;
use super::output::{Output, indented, inert, table};
use crate::phrases::readable_json;
use crate::store::{EventSummary, Store, Story, event_of};

/// JSON goes in as it was stored, digit for digit, and anything else as a string.
#[derive(Serialize)]
#[serde(untagged)]
enum Stored<'s> {
    Json(&'s RawValue),
    Text(&'s str),
}

impl<'s> Stored<'s> {
    fn new(text: &'s str) -> Self {
        serde_json::from_str(text).map_or(Self::Text(text), Self::Json)
    }
}

#[derive(Serialize)]
struct Shown<'s> {
    #[serde(flatten)]
    story: &'s Story,
    headers: Option<Stored<'s>>,
    payload: Stored<'s>,
}

pub(super) async fn act(store: &Store, action: EventAction, output: Output) -> anyhow::Result<()> {
    match action {
        EventAction::Show { id } => show(store, id.trim(), output).await,
        EventAction::Find { key, limit } => {
            let found = store.find_events(&key.unwrap_or_default(), limit).await?;
            if found.more {
                eprintln!("these are the newest {limit}; a higher --limit lists more");
            }
            output.show(&found.events, |events| {
                if events.is_empty() { "no kept event matches".into() } else { listed(events) }
            })
        }
    }
}

async fn show(store: &Store, id: &str, output: Output) -> anyhow::Result<()> {
    let event = event_of(id).with_context(|| {
        format!("{id:?} is neither an event's id nor a job's; `event find` searches by key")
    })?;
    let story = store.story(event, i32::MAX).await?.with_context(|| {
        format!("no event {id} is kept: it is past its retention, was erased or cancelled, or never committed")
    })?;
    let headers = story.details.headers.as_deref().map(Stored::new);
    let shown = Shown { story: &story, headers, payload: Stored::new(&story.details.payload) };
    output.show(&shown, |_| tell(&story))
}

fn tell(Story { event, details, handlers, caused_by, caused, caused_total }: &Story) -> String {
    let facts = [
        ("event", Some(event.event_id.clone())),
        ("type", Some(format!("{}, version {}", event.event_type, details.version))),
        ("status", Some(event.status.clone())),
        ("error", details.last_error.clone()),
        ("published", Some(event.created_at.to_string())),
        ("due", (details.due_at > event.created_at).then(|| details.due_at.to_string())),
        ("relayed", details.processed_at.map(|time| time.to_string())),
        ("key", event.key.clone()),
        ("dedupe key", details.dedupe_key.clone()),
        ("correlation", details.correlation_id.clone()),
        ("caused by", event.causation_id.clone()),
        ("headers", details.headers.clone()),
    ];
    let line =
        |(name, value): (&str, Option<String>)| Some(format!("{name:<13}{}", inert(&value?)));
    let mut text = facts.into_iter().filter_map(line).collect::<Vec<_>>().join("\n");
    text += &format!("\n\npayload\n{}", indented(&readable_json(&details.payload)));

    let jobs = handlers.iter().map(|job| {
        let state =
            job.next_run_at.map_or(job.state.into(), |time| format!("{} until {time}", job.state));
        [
            job.handler_id.clone(),
            state,
            job.attempts.to_string(),
            job.error.clone().unwrap_or_default(),
        ]
    });
    let jobs = table(["HANDLER", "STATE", "FAILURES", "LAST ERROR"], jobs);
    for (heading, is_empty, rows) in [
        ("handlers", handlers.is_empty(), jobs),
        ("what caused it, nearest first", caused_by.is_empty(), listed(caused_by)),
        ("what it caused", caused.is_empty(), listed(caused)),
    ] {
        if !is_empty {
            text += &format!("\n\n{heading}\n{}", indented(&rows));
        }
    }
    if *caused_total > caused.len() {
        text += &format!("\n  and {} more", caused_total - caused.len());
    }
    text
}

fn listed(events: &[EventSummary]) -> String {
    let row = |event: &EventSummary| {
        [
            event.event_id.clone(),
            event.event_type.clone(),
            event.status.clone(),
            event.created_at.to_string(),
        ]
    };
    table(["EVENT", "TYPE", "STATUS", "PUBLISHED"], events.iter().map(row))
}
