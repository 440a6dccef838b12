//! Starts, watches and stops every service in the same way.

use std::ops::Deref;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::context::Context;
use crate::{Error, ErrorKind};

/// What a service returns. An error, like a panic, ends the worker. A service outlasts a database
/// that is away by trying again.
pub(super) type Ended = Result<(), Error>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It is cancelled when the worker stops.
    Ordinary,
    /// The same. The worker is not idle until it has [been through everything](Service::end_first_round) once.
    MakesWork,
    /// At a stop it returns, and is waited for, because cancelling it could strand jobs.
    EndsByItself,
}

/// What a service is given: the worker's context, and its own place in it.
pub(super) struct Service {
    pub context: Arc<Context>,
    name: &'static str,
    first_round: Option<oneshot::Sender<()>>,
}

impl Service {
    /// Says that it has come round. Its calls all have deadlines, so it will again, or it is stuck.
    pub fn heartbeat(&self) {
        let again_within = (self.settings.lease * 2).max(self.store.profile.deadline * 4);
        self.health.heartbeat(self.name, again_within);
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn end_first_round(&mut self) {
        self.first_round = None;
    }
}

impl Deref for Service {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

pub(super) struct Supervisor {
    context: Arc<Context>,
    tasks: JoinSet<Ended>,
    /// Each of these closes when its service has reached the point that is waited for.
    first_rounds: Vec<oneshot::Receiver<()>>,
    self_ending: Vec<oneshot::Receiver<()>>,
}

impl Supervisor {
    pub fn new(context: &Arc<Context>) -> Self {
        let (tasks, first_rounds, self_ending) = Default::default();
        Self { context: Arc::clone(context), tasks, first_rounds, self_ending }
    }

    /// `name` completes "… is stuck".
    pub fn start<F>(&mut self, name: &'static str, role: Role, run: impl FnOnce(Service) -> F)
    where
        F: Future<Output = Ended> + Send + 'static,
    {
        let signal = |waited_for: &mut Vec<_>| {
            let (sender, receiver) = oneshot::channel::<()>();
            waited_for.push(receiver);
            sender
        };
        let first_round = (role == Role::MakesWork).then(|| signal(&mut self.first_rounds));
        let end = (role == Role::EndsByItself).then(|| signal(&mut self.self_ending));
        let service = Service { context: Arc::clone(&self.context), name, first_round };
        self.tasks.spawn(run(service).inspect(|_| drop(end)));
    }

    /// Resolves once every service that makes work has been through its first round.
    pub fn first_rounds(&mut self) -> impl Future<Output = ()> + use<> {
        all_closed(std::mem::take(&mut self.first_rounds))
    }

    /// Resolves when a service fails or panics.
    pub async fn failure(&mut self) -> Error {
        loop {
            match self.tasks.join_next().await {
                Some(Ok(Ok(()))) => {}
                Some(Ok(Err(error))) => return error,
                Some(Err(panic)) => {
                    let message = format!("one of the worker's services ended: {panic}");
                    return Error::with_source(ErrorKind::Internal, message, panic);
                }
                None => {
                    return Error::new(ErrorKind::Internal, "all of the worker's services ended");
                }
            }
        }
    }

    pub async fn wait_for_self_ending(&mut self) {
        all_closed(std::mem::take(&mut self.self_ending)).await;
    }

    pub async fn abort_all(&mut self) {
        self.tasks.shutdown().await;
    }
}

async fn all_closed(signals: Vec<oneshot::Receiver<()>>) {
    for signal in signals {
        // Nothing is ever sent: the sender's drop is the signal.
        signal.await.ok();
    }
}
