//! A handler as the engine knows it: what it says of itself, and the code that it runs.

use std::sync::Arc;

use outbox_core::engine_api::{Handler as Function, Need};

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
        let takes = function.event_types.iter().map(|event_type| Takes {
            selector: Selector::new(event_type.name),
            version: event_type.version,
        });
        let spec = HandlerSpec {
            id: function.id(),
            aliases: function.aliases.iter().map(|&alias| alias.into()).collect(),
            function_path: function.function.into(),
            location: function.location.into(),
            takes: takes.collect(),
            schedule: function.schedule,
            reaction: function.reaction,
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
            transactional: function.needs.iter().any(|need| matches!(need, Need::Transaction(_))),
            sink: None,
        };
        Self { spec: Arc::new(spec), code: Code::Function(function) }
    }
}
