//! Events, their handlers and what those publish: all of them, or those around one.

mod graph;
mod layout;

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use maud::{Markup, html};
use outbox_engine::admin::{HandlerState, ProcessInfo};
use outbox_engine::phrases::counted;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::App;
use crate::frame::{Answer, Problem, page};
use crate::parts::{empty, handler_link, link, number, table, trigger};
use graph::Node;
use layout::{Frame, HEIGHT, Layout, Shape};

/// The labels are monospaced.
const CHARACTER: f64 = 7.9;
const LONGEST_LABEL: usize = 32;
/// Room for a handler's second line.
const NARROWEST_HANDLER: usize = 16;
/// A larger graph cannot be read, and takes seconds to lay out.
const MAX_EDGES: usize = 400;

#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Options {
    /// One of these two is the node in focus.
    handler: Option<String>,
    event: Option<String>,
    /// Whether it is drawn at its own size, and not to fit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    large: bool,
}

/// The last layout, as each update of a page asks for the same.
#[derive(Default)]
pub(super) struct LastLayout(Mutex<Option<(Shape, Arc<Layout>)>>);

impl LastLayout {
    async fn of(&self, shape: Shape) -> Answer<Arc<Layout>> {
        if let Some((_, layout)) = self.0.lock().as_ref().filter(|(last, _)| *last == shape) {
            return Ok(Arc::clone(layout));
        }
        let laid_out =
            tokio::task::spawn_blocking(move || (Arc::new(Layout::of(&shape)), shape)).await;
        let (layout, shape) = laid_out.map_err(|error| {
            Problem::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "The graph cannot be drawn",
                error.to_string(),
            )
        })?;
        *self.0.lock() = Some((shape, Arc::clone(&layout)));
        Ok(layout)
    }
}

impl Options {
    fn focusing(node: &Node<'_>) -> String {
        link("flow", [(if node.handler.is_some() { "handler" } else { "event" }, node.name)])
    }

    fn is_on(&self, node: &Node<'_>) -> bool {
        let name = if node.handler.is_some() { &self.handler } else { &self.event };
        name.as_deref() == Some(node.name)
    }
}

pub(super) async fn show(State(app): State<App>, Query(options): Query<Options>) -> Answer {
    let (handlers, emissions) = (app.admin.handlers().await?, app.admin.emissions().await?);
    let (mut nodes, processes) =
        (graph::nodes(&handlers, &emissions), app.admin.processes().await?);
    let focus = options.handler.as_deref().or(options.event.as_deref());
    if let Some(name) = focus {
        let unknown = || {
            Problem::new(
                StatusCode::NOT_FOUND,
                "Not in the flow",
                format!("No handler or event is named {name}."),
            )
        };
        nodes = graph::around(
            &nodes,
            nodes.iter().position(|node| options.is_on(node)).ok_or_else(unknown)?,
        );
    }
    let shape = shape(&nodes);
    let drawing = match shape.edges.len() {
        _ if nodes.is_empty() => {
            empty("No handler is recorded yet", "The graph appears when a worker runs or migrates.")
        }
        ..=MAX_EDGES => {
            draw(&nodes, &shape, &*app.last_layout.of(shape.clone()).await?, &processes, &options)
        }
        _ => empty(
            "This is too much to draw at once",
            "Choose an event in the table, to see what is around it.",
        ),
    };
    let content = html! {
        div.heading {
            h1 { "Flow" @if let Some(name) = focus { " around " (name) } }
            @if !nodes.is_empty() { div.beside {
                @if let Some(id) = &options.handler { a href=(link("handler", [("id", id)])) { "Its page" } }
                @if let Some(name) = &options.event { a href=(link("events", [("type", name)])) { "Its events" } }
                @if focus.is_some() { a href="flow" { "Show all" } }
                a href=(link("flow", Options { large: !options.large, ..options.clone() })) { @if options.large { "Fit" } @else { "Full size" } }
            } }
        }
        p.quiet { "Which handler takes which event, and what each has been seen to publish in the last 30 days. Choose a box to see only what is around it. A dotted line leads to a handler that takes another's dead jobs. A process has a heavy frame." }
        (drawing)
        @if !nodes.is_empty() { (as_table(&nodes)) }
        @for process in processes.iter().filter(|process| nodes.iter().any(|node| node.name == process.name())) {
            h2 { "Steps of " (process.name()) }
            (crate::processes::steps(process))
        }
    };
    Ok(page("flow", "Flow", content))
}

fn as_table(nodes: &[Node<'_>]) -> Markup {
    let names = |events: Vec<&Node<'_>>| {
        html! { @for (place, event) in events.into_iter().enumerate() {
            @if place > 0 { ", " } a href=(Options::focusing(event)) { (event.name) }
        } }
    };
    let events = || nodes.iter().filter(|node| node.handler.is_none());
    let rows = html! { @for (place, node) in nodes.iter().enumerate() { @if let Some(handler) = node.handler { tr {
        th scope="row" { (handler_link(handler.id())) }
        td.text data-label="Takes" {
            @if handler.on_dead().is_some() { (trigger(handler)) }
            @else { (names(events().filter(|event| event.next.contains(&place)).collect())) }
        }
        td.text data-label="Publishes" {
            (names(node.next.iter().map(|&next| &nodes[next]).filter(|next| next.handler.is_none()).collect()))
        }
    } } } };
    table("The graph as a table", &["Handler", "Takes", "Publishes"], rows)
}

/// A long name loses its middle, as names differ at either end.
fn label(name: &str) -> String {
    let characters = Vec::from_iter(name.chars());
    match characters.len() {
        ..=LONGEST_LABEL => name.to_owned(),
        length => [
            &characters[..LONGEST_LABEL / 2 - 1],
            &['…'],
            &characters[length - LONGEST_LABEL / 2..],
        ]
        .concat()
        .into_iter()
        .collect(),
    }
}

fn shape(nodes: &[Node<'_>]) -> Shape {
    let width = |node: &Node<'_>| {
        let least = if node.handler.is_some() { NARROWEST_HANDLER } else { 0 };
        label(node.name).chars().count().max(least) as f64 * CHARACTER + 28.0
    };
    let edges = nodes
        .iter()
        .enumerate()
        .flat_map(|(from, node)| node.next.iter().map(move |&to| (from, to)));
    Shape {
        widths: nodes.iter().map(width).collect(),
        edges: edges.filter(|(from, to)| from != to).collect(),
    }
}

fn draw(
    nodes: &[Node<'_>],
    shape: &Shape,
    layout: &Layout,
    processes: &[ProcessInfo],
    options: &Options,
) -> Markup {
    let (width, height) = (layout.width.ceil(), layout.height.ceil());
    html! { div.card.scroll.graph role="region" aria-label="Graph" tabindex="0" {
        svg.flow.fitted[!options.large] width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) } {
            marker #arrow viewBox="0 0 8 8" refX="7" refY="4" markerWidth="5" markerHeight="5" orient="auto" { path d="M0 0L8 4L0 8z" {} }
            @for (edge, &(from, to)) in shape.edges.iter().enumerate() {
                @let (leaves_handler, meets_handler) = (nodes[from].handler.is_some(), nodes[to].handler.is_some());
                path.edge.publishes[leaves_handler && !meets_handler].dies[leaves_handler && meets_handler]
                    d=(layout.path(edge)) marker-end="url(#arrow)" {}
            }
            @for (node, &frame) in nodes.iter().zip(&layout.frames) {
                a.focused[options.is_on(node)] href=(Options::focusing(node)) {
                    title { (node.name) }
                    (draw_box(node, frame, processes))
                }
            }
        }
    } }
}

fn draw_box(node: &Node<'_>, Frame { x, y, width }: Frame, processes: &[ProcessInfo]) -> Markup {
    let (left, top, width) = ((x - width / 2.0).round(), (y - HEIGHT / 2.0).round(), width.round());
    let Some(handler) = node.handler else {
        return html! { g.event {
            rect x=(left) y=(top + 6.0) width=(width) height=(HEIGHT - 12.0) rx="17" {}
            text x=(x.round()) y=(top + 27.0) text-anchor="middle" { (label(node.name)) }
        } };
    };
    // One thing, the worst, so that it fits.
    let detail = match processes.iter().find(|process| process.name() == handler.id()) {
        _ if handler.dead() > 0 && handler.process().is_none() => {
            format!("{} dead", number(handler.dead()))
        }
        _ if handler.state() != HandlerState::Working && handler.process().is_none() => {
            handler.state().to_string()
        }
        Some(process) => counted(process.open(), "open instance"),
        None => format!("{} open", number(handler.backlog())),
    };
    html! { g.handler.process[handler.process().is_some()].troubled[handler.dead() > 0 || handler.state() != HandlerState::Working] {
        rect x=(left) y=(top) width=(width) height=(HEIGHT) rx="8" {}
        text x=(left + 14.0) y=(top + 19.0) { (label(node.name)) }
        text.detail x=(left + 14.0) y=(top + 36.0) { (detail) }
    } }
}
