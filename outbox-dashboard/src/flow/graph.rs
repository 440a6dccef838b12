//! Events and handlers as a graph.

use std::collections::HashMap;

use outbox_engine::admin::{Emission, HandlerInfo};

/// A handler, or else an event type, a pattern or a schedule.
pub(super) struct Node<'h> {
    pub name: &'h str,
    pub handler: Option<&'h HandlerInfo>,
    pub next: Vec<usize>,
}

pub(super) fn nodes<'h>(handlers: &'h [HandlerInfo], emissions: &'h [Emission]) -> Vec<Node<'h>> {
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

/// What is at most two steps before or after one node: for an event its publishers and handlers, and what
/// those take and publish.
pub(super) fn around<'h>(nodes: &[Node<'h>], focus: usize) -> Vec<Node<'h>> {
    let before = |reached: &[usize]| {
        let leads_there =
            |&node: &usize| nodes[node].next.iter().any(|next| reached.contains(next));
        Vec::from_iter((0..nodes.len()).filter(leads_there))
    };
    let after = |reached: &[usize]| {
        Vec::from_iter(reached.iter().flat_map(|&node| nodes[node].next.clone()))
    };
    let (sources, targets) = (before(&[focus]), after(&[focus]));
    let mut kept = [before(&sources), after(&targets), sources, targets, vec![focus]].concat();
    kept.sort_unstable();
    kept.dedup();
    let renumbered = |node: &Node<'h>| {
        node.next.iter().filter_map(|next| kept.binary_search(next).ok()).collect()
    };
    kept.iter().map(|&node| Node { next: renumbered(&nodes[node]), ..nodes[node] }).collect()
}
