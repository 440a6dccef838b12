//! Events, their handlers and what those publish, drawn from left to right.

use std::collections::{BTreeMap, HashMap};

use axum::extract::State;
use maud::{Markup, html};

use super::App;
use super::page::{Answer, empty, number, page, table, trigger};
use outbox_engine::admin::{Emission, HandlerInfo, HandlerState, ProcessInfo};
use outbox_engine::phrases::counted;

const HEIGHT: usize = 48;
const ROW: usize = 66;
const GAP: usize = 64;
const MARGIN: usize = 24;
/// The labels are monospaced.
const CHARACTER: usize = 8;
const LONGEST_LABEL: usize = 48;

struct Node<'h> {
    name: &'h str,
    handler: Option<&'h HandlerInfo>,
    next: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct Frame {
    x: usize,
    y: usize,
    width: usize,
}

pub(super) async fn show(State(app): State<App>) -> Answer {
    let (handlers, emissions) = (app.admin.handlers().await?, app.admin.emissions().await?);
    let (nodes, processes) = (nodes(&handlers, &emissions), app.admin.processes().await?);
    let published = |node: &Node<'_>| {
        let events =
            node.next.iter().map(|&next| &nodes[next]).filter(|next| next.handler.is_none());
        Vec::from_iter(events.map(|event| event.name))
    };
    let rows = html! { @for node in &nodes { @if let Some(handler) = node.handler { tr {
        td { (trigger(handler)) }
        th scope="row" { (handler.id()) }
        td { (published(node).join(", ")) }
    } } } };
    let content = html! {
        h1 { "Flow" }
        p.quiet { "Which handler takes which event, and what each has been seen to publish in the last 30 days. A dotted line leads to a handler that takes another's dead jobs. A process has a heavy frame." }
        @if nodes.is_empty() {
            (empty("No handler is recorded yet", "The graph appears when a worker runs or migrates."))
        } @else {
            div.card.scroll role="region" aria-label="Graph" tabindex="0" { (draw(&nodes, &processes)) }
            (table("The graph as a table", &["Takes", "Handler", "Publishes"], rows))
            @for process in &processes { h2 { "Steps of " (process.name()) } (super::processes::steps(process)) }
        }
    };
    Ok(page("flow", "Flow", content))
}

fn nodes<'h>(handlers: &'h [HandlerInfo], emissions: &'h [Emission]) -> Vec<Node<'h>> {
    let node = |name, handler| Node { name, handler, next: Vec::new() };
    let mut nodes: Vec<Node<'h>> =
        handlers.iter().map(|handler| node(handler.id(), Some(handler))).collect();
    let mut events = HashMap::new();
    let mut event = |nodes: &mut Vec<Node<'h>>, name| {
        *events.entry(name).or_insert_with(|| {
            nodes.push(node(name, None));
            nodes.len() - 1
        })
    };
    for (place, handler) in handlers.iter().enumerate() {
        for name in handler.event_types().chain(handler.schedule()) {
            let taken = event(&mut nodes, name);
            nodes[taken].next.push(place);
        }
        if let Some(target) =
            handlers.iter().position(|other| Some(other.id()) == handler.on_dead())
        {
            nodes[target].next.push(place);
        }
        for emission in emissions.iter().filter(|emission| emission.handler_id() == handler.id()) {
            let published = event(&mut nodes, emission.event_type());
            nodes[place].next.push(published);
        }
    }
    // A pattern has a node of its own, and also joins its handler to each type here that it matches.
    let taken = handlers.iter().flat_map(HandlerInfo::event_types);
    let types = taken.chain(emissions.iter().map(Emission::event_type));
    for name in types.filter(|name| !name.ends_with('*')) {
        let Some(&source) = events.get(name) else { continue };
        for (place, handler) in handlers.iter().enumerate() {
            if handler.takes(name) && !nodes[source].next.contains(&place) {
                nodes[source].next.push(place);
            }
        }
    }
    nodes
}

/// Each node comes after those that lead to it, except where they form a cycle.
fn in_flow_order(nodes: &[Node<'_>]) -> Vec<usize> {
    let (mut seen, mut finished) = (vec![false; nodes.len()], Vec::new());
    // Events are last among the nodes, and a cycle reads best from one.
    let mut stack: Vec<_> = (0..nodes.len()).map(|start| (start, false)).collect();
    while let Some((node, is_through)) = stack.pop() {
        if is_through {
            finished.push(node);
        } else if !std::mem::replace(&mut seen[node], true) {
            stack.push((node, true));
            stack.extend(nodes[node].next.iter().map(|&next| (next, false)));
        }
    }
    finished.reverse();
    finished
}

fn lay_out(nodes: &[Node<'_>]) -> Vec<Frame> {
    let (mut depths, mut is_placed) = (vec![0; nodes.len()], vec![false; nodes.len()]);
    let mut sources = vec![Vec::new(); nodes.len()];
    let mut columns: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for node in in_flow_order(nodes) {
        is_placed[node] = true;
        columns.entry(depths[node]).or_default().push(node);
        for &next in nodes[node].next.iter().filter(|&&next| !is_placed[next]) {
            depths[next] = depths[next].max(depths[node] + 1);
            sources[next].push(node);
        }
    }
    let (mut frames, mut x) = (vec![Frame::default(); nodes.len()], MARGIN);
    for mut column in columns.into_values() {
        // Level with its sources, as far as there is room, which keeps edges from crossing.
        let level = |frames: &[Frame], node: usize| {
            sources[node].iter().map(|&source| frames[source].y).sum::<usize>()
                / sources[node].len().max(1)
        };
        column.sort_by_key(|&node| (level(&frames, node), nodes[node].name));
        let longest =
            column.iter().map(|&node| nodes[node].name.chars().count()).max().unwrap_or(0);
        let (width, mut y) = (longest.clamp(18, LONGEST_LABEL) * CHARACTER + 28, MARGIN);
        for node in column {
            y = y.max(level(&frames, node));
            frames[node] = Frame { x, y, width };
            y += ROW;
        }
        x += width + GAP;
    }
    frames
}

fn draw(nodes: &[Node<'_>], processes: &[ProcessInfo]) -> Markup {
    let frames = lay_out(nodes);
    let extent = |of: fn(&Frame) -> usize| frames.iter().map(of).max().unwrap_or(0) + MARGIN;
    let edge = |from: Frame, to: Frame| {
        let (x1, y1, x2, y2) =
            (from.x + from.width, from.y + HEIGHT / 2, to.x - 2, to.y + HEIGHT / 2);
        if x2 > x1 {
            return format!("M{x1} {y1}C{} {y1} {} {y2} {x2} {y2}", x1 + GAP / 2, x2 - GAP / 2);
        }
        // An edge that closes a cycle goes back underneath.
        let (x1, y1, x2, y2) =
            (from.x + from.width / 2, from.y + HEIGHT, to.x + to.width / 2, to.y + HEIGHT + 2);
        format!("M{x1} {y1}C{x1} {} {x2} {} {x2} {y2}", y1 + MARGIN, y2 + MARGIN)
    };
    html! {
        svg.flow width=(extent(|frame| frame.x + frame.width)) height=(extent(|frame| frame.y + HEIGHT))
            role="img" aria-label="Events and handlers, as the table below lists them" {
            marker #arrow viewBox="0 0 8 8" refX="7" refY="4" markerWidth="5" markerHeight="5" orient="auto" { path d="M0 0L8 4L0 8z" {} }
            @for (node, &frame) in nodes.iter().zip(&frames) { @for &next in &node.next {
                @let is_death = node.handler.is_some() && nodes[next].handler.is_some();
                path.edge.publishes[node.handler.is_some() && !is_death].dies[is_death] d=(edge(frame, frames[next])) marker-end="url(#arrow)" {}
            } }
            @for (node, Frame { x, y, width }) in nodes.iter().zip(&frames) {
                @let name = format!("{:.LONGEST_LABEL$}", node.name);
                @if let Some(handler) = node.handler {
                    g.handler.process[handler.process().is_some()].troubled[handler.dead() > 0 || handler.state() != HandlerState::Working] {
                        rect x=(x) y=(y) width=(width) height=(HEIGHT) rx="8" {}
                        text x=(x + 14) y=(y + 20) { (name) }
                        text.detail x=(x + 14) y=(y + 37) {
                            @if let Some(process) = processes.iter().find(|process| process.name() == handler.id()) {
                                (counted(process.open(), "instance"))
                            } @else { (number(handler.backlog())) " open" }
                            @if handler.dead() > 0 { " · " (number(handler.dead())) " dead" }
                            @if handler.state() != HandlerState::Working { " · " (handler.state()) }
                        }
                    }
                } @else {
                    g.event {
                        rect x=(x) y=(y + 6) width=(width) height=(HEIGHT - 12) rx="18" {}
                        text x=(x + width / 2) y=(y + 28) text-anchor="middle" { (name) }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_follow_their_sources_and_a_cycle_ends() {
        let next = [vec![3], vec![2], vec![0, 1], vec![1]];
        let nodes = next.map(|next| Node { name: "", handler: None, next });
        let columns: Vec<usize> = lay_out(&nodes).iter().map(|frame| frame.x).collect();
        assert!(
            columns[3] < columns[1] && columns[1] < columns[2] && columns[2] < columns[0],
            "{columns:?}"
        );
    }
}
