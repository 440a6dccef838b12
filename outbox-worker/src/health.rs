use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use outbox_engine::worker_api::HealthState;

/// A [`Worker`](crate::Worker)'s liveness and readiness, for the probes of an orchestrator.
///
/// ```no_run
/// # async fn example(pool: sqlx::PgPool) -> Result<(), outbox_worker::Error> {
/// let worker = outbox_worker::Worker::builder(pool).build().await?;
/// let app: axum::Router = axum::Router::new().merge(worker.health().router());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Health(Arc<HealthState>);

impl Health {
    pub(crate) fn new(state: &Arc<HealthState>) -> Self {
        Self(Arc::clone(state))
    }

    /// False once one of the worker's services, or the handlers' runtime, is stuck, or the worker has
    /// ended. A database that is away does not make it false, as no restart would help.
    pub fn is_live(&self) -> bool {
        self.0.why_not_live().is_empty()
    }

    /// Whether it is live, has started, is not stopping, and its calls to the database succeed.
    pub fn is_ready(&self) -> bool {
        self.0.why_not_ready().is_empty()
    }

    /// `GET /livez` and `GET /readyz`, which answer 200, or 503 with the causes.
    pub fn router<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        let probe = |causes: fn(&HealthState) -> Vec<String>| {
            let state = Arc::clone(&self.0);
            get(async move || match causes(&state).join("\n") {
                causes if causes.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
                causes => (StatusCode::SERVICE_UNAVAILABLE, causes + "\n"),
            })
        };
        Router::new()
            .route("/livez", probe(HealthState::why_not_live))
            .route("/readyz", probe(HealthState::why_not_ready))
    }
}
