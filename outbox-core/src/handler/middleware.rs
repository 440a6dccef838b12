//! Code that runs around every handler.

use std::fmt;
use std::sync::Arc;

use sqlx::Transaction;

use super::argument::Invocation;
use super::output::HandlerFuture;
use super::raw_event::raw_event;
use super::registry::Handler;
use super::{Context, HandlerError, HandlerResult, RawEvent};
use crate::Database;
use crate::connection::AnyTransaction;

/// A job on its way to its handler, as middleware sees it.
///
/// ```
/// use outbox_core::{HandlerResult, Job};
///
/// async fn time_jobs(mut job: Job<'_>) -> HandlerResult {
///     let started = std::time::Instant::now();
///     let result = job.run().await;
///     println!("{} took {:?}", job.handler_id(), started.elapsed());
///     result
/// }
/// ```
///
/// What the middleware returns is the job's result, whether or not it ran the handler.
pub struct Job<'a> {
    handler: &'static Handler,
    /// The middleware still to come. `None` once it has been run.
    inner: Option<&'a [BoxedMiddleware]>,
    context: &'a Context,
    invocation: Invocation<'a>,
}

impl<'a> Job<'a> {
    pub(super) fn new(
        handler: &'static Handler,
        inner: &'a [BoxedMiddleware],
        context: &'a Context,
        invocation: Invocation<'a>,
    ) -> Self {
        Self { handler, inner: Some(inner), context, invocation }
    }

    /// The handler's id.
    pub fn handler_id(&self) -> &'a str {
        self.invocation.handler_id
    }

    /// The attempt, the ids and the headers.
    pub fn context(&self) -> &'a Context {
        self.context
    }

    /// The job's event, or each event of a batch, whatever type the handler reads them as. The
    /// event of a scheduled function is its tick, of the type `outbox:tick`.
    pub fn events(&self) -> impl ExactSizeIterator<Item = RawEvent> + use<'a> {
        self.invocation.events.iter().cloned().map(raw_event)
    }

    /// The worker's value of this type, as [`State`](crate::State) gives it to handlers.
    pub fn state<T: 'static>(&self) -> Option<&'a T> {
        self.invocation.states.get()
    }

    /// The handler's transaction, if it takes one.
    pub fn tx<DB: Database>(&mut self) -> Option<&mut Transaction<'static, DB>> {
        DB::recover_transaction(self.invocation.transaction.as_mut().map(AnyTransaction::lend)?)
    }

    /// Runs the remaining middleware and the handler. A second call is an error, as it would repeat
    /// what the first wrote through `tx`.
    pub async fn run(&mut self) -> HandlerResult {
        let twice = || HandlerError::unrecoverable("middleware ran one job twice");
        let inner = self.inner.take().ok_or_else(twice)?;
        let invocation = self.invocation.lend();
        match inner.split_first() {
            Some((next, inner)) => {
                (next.0)(Job::new(self.handler, inner, self.context, invocation)).await
            }
            None => (self.handler.call)(invocation)?.await,
        }
    }
}

impl fmt::Debug for Job<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Job").field(&self.context.job_id()).finish()
    }
}

/// An `async fn(Job<'_>) -> HandlerResult` whose future is `Send`. See [`Job`]. Sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not middleware",
    note = "write `async fn name(mut job: Job<'_>) -> HandlerResult`, with a future that is `Send`"
)]
pub trait Middleware: for<'a> Wrap<'a> + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<M: for<'a> Wrap<'a> + Send + Sync + 'static> Middleware for M {}

/// Lets the future's type depend on the job's lifetime, which a plain `Fn` bound cannot.
pub trait Wrap<'a> {
    fn wrap(&self, job: Job<'a>) -> HandlerFuture<'a>;
}

impl<'a, M, F> Wrap<'a> for M
where
    M: Fn(Job<'a>) -> F,
    F: Future<Output = HandlerResult> + Send + 'a,
{
    fn wrap(&self, job: Job<'a>) -> HandlerFuture<'a> {
        Box::pin(self(job))
    }
}

/// Middleware with its type erased.
#[derive(Clone)]
#[doc(hidden)]
pub struct BoxedMiddleware(Arc<dyn for<'a> Fn(Job<'a>) -> HandlerFuture<'a> + Send + Sync>);

#[doc(hidden)]
impl BoxedMiddleware {
    pub fn new(middleware: impl Middleware) -> Self {
        Self(Arc::new(move |job| middleware.wrap(job)))
    }
}
