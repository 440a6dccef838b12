//! A handler as the engine knows it: what it says of itself, and the code that it runs.

use std::sync::Arc;

use outbox_core::engine_api::{EventType, Handler as Function, Need};

use crate::connect::DynSink;
use crate::queue::selector::Selector;
use crate::queue::subscription::{HandlerSpec, Takes};

#[derive(Clone)]
pub(crate) struct Handler {
    pub spec: Arc<HandlerSpec>,
    pub code: Code,
}

#[derive(Clone)]
pub(crate) enum Code {
    Function(&'static Function),
    Sink(Arc<dyn DynSink>),
}

impl Handler {
    /// From the record that a handler's attribute has left.
    pub fn of_function(function: &'static Function) -> Self {
        let mut takes: Vec<Takes> = Vec::new();
        // Several steps of a process may take one type.
        for EventType { name, version } in function.event_types.iter().copied() {
            match takes.iter_mut().find(|earlier| earlier.selector.name() == name) {
                Some(earlier) => earlier.version = earlier.version.min(version),
                None => takes.push(Takes { selector: Selector::new(name), version }),
            }
        }
        let takes_tx = function.needs.iter().any(|need| matches!(need, Need::Transaction(_)));
        let spec = HandlerSpec {
            id: function.id(),
            aliases: function.aliases.iter().map(|&alias| alias.into()).collect(),
            function_path: function.function.into(),
            location: function.location.into(),
            takes,
            schedule: function.schedule,
            reaction: function.reaction,
            process: function.process,
            queue: function.queue.into(),
            attempts: function.attempts,
            backoff: function.backoff,
            backoff_list: function.backoff_list,
            timeout: function.timeout,
            ordered: function.ordered,
            concurrency: function.concurrency,
            rate: function.rate,
            tenant_concurrency: function.tenant_concurrency,
            tenant_rate: function.tenant_rate,
            batch: function.batch,
            transactional: takes_tx || function.process.is_some(),
            sink: None,
        };
        Self { spec: Arc::new(spec), code: Code::Function(function) }
    }
}
