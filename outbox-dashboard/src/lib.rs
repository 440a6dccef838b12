//! The dashboard of domain-outbox: pages made on the server, and a small script that keeps them fresh.
//! Applications use it through the `dashboard` feature of `domain-outbox-worker`.
//!
//! It reads and changes the outbox through [`Admin`] alone.
//! Every page is one level deep and every link is relative, so it works under any prefix.

mod chart;
mod choice;
mod dead;
mod events;
mod flow;
mod frame;
mod guard;
mod handler;
mod notice;
mod overview;
mod parts;
mod pausing;
mod processes;
mod remedies;
mod story;
mod tenants;
mod workers;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::Redirect;
use axum::routing::{MethodRouter, get, post};
use outbox_core::Database;
use sqlx::Pool;
use tokio::sync::Semaphore;

#[doc(hidden)]
pub use guard::admit_only;
use outbox_engine::admin::Admin;

/// Each holds a connection to the database.
const REQUESTS_AT_ONCE: usize = 4;
const POSTGRES_STATEMENT_TIMEOUT: Duration = Duration::from_secs(10);

/// Pages for operating an outbox, to mount in an axum application.
///
/// They show payloads and can discard jobs, and they have no login of their own: **put yours in
/// front**. They refuse a change that another site sends.
///
/// ```no_run
/// # async fn require_admin(request: axum::extract::Request, next: axum::middleware::Next) -> axum::response::Response { next.run(request).await }
/// # use outbox_dashboard as outbox_worker;
/// # fn example(pool: sqlx::PgPool) -> axum::Router {
/// let dashboard = outbox_worker::Dashboard::new(pool).router();
/// axum::Router::new().nest("/outbox", dashboard.layer(axum::middleware::from_fn(require_admin)))
/// # }
/// ```
///
/// It opens up to four connections of its own, with the pool's options.
#[must_use = "a dashboard does nothing until its router is served"]
pub struct Dashboard {
    admin: Admin,
    read_only: bool,
}

/// What every request can draw on.
#[derive(Clone)]
struct App {
    admin: Admin,
    read_only: bool,
    turns: Arc<Semaphore>,
    recent: Arc<remedies::Recent>,
    last_layout: Arc<flow::LastLayout>,
}

impl Dashboard {
    /// For the outbox in a `PgPool`'s or a `SqlitePool`'s database.
    pub fn new<DB: Database>(pool: Pool<DB>) -> Self {
        let admin = Admin::new(pool);
        // SQLite is never away, only busy, so a page waits for it as long as a command does.
        let is_sqlite = DB::NAME == "SQLite";
        Self::from_admin(if is_sqlite {
            admin
        } else {
            admin.statement_timeout(POSTGRES_STATEMENT_TIMEOUT)
        })
    }

    /// For the outbox of an [`Admin`], whose connections and timeout it shares.
    pub fn from_admin(admin: Admin) -> Self {
        Self { admin, read_only: false }
    }

    /// Whether to offer no change and refuse any. Off by default.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Its routes, to `nest` under any path.
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        let app = App {
            admin: self.admin,
            read_only: self.read_only,
            turns: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)),
            recent: Arc::default(),
            last_layout: Arc::default(),
        };
        Router::new()
            .route("/overview", get(overview::show))
            .route("/flow", get(flow::show))
            .route("/events", get(events::search))
            .route("/event", get(story::show))
            .route("/handler", get(handler::show))
            .route("/dead", get(dead::show))
            .route("/tenant", get(tenants::show))
            .route("/processes", get(processes::list))
            .route("/instance", get(processes::show))
            .route("/cancel", get(processes::confirm_cancel).post(processes::cancel))
            .route("/workers", get(workers::show))
            .route("/retry", post(remedies::retry))
            .route("/discard", get(remedies::confirm_discard).post(remedies::discard))
            .route("/pause", post(pausing::pause))
            .route("/resume", post(pausing::resume))
            .route_layer(from_fn_with_state(app.clone(), guard::take_turn))
            .route("/", get(home))
            .route("/style.css", asset("text/css", include_str!("assets/style.css")))
            .route("/live.js", asset("text/javascript", include_str!("assets/live.js")))
            .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
            .route_layer(from_fn_with_state(app.clone(), guard::protect))
            .route_layer(from_fn(frame::frame))
            .route_layer(from_fn(guard::restrict))
            .with_state(app)
    }
}

fn asset(kind: &'static str, text: &'static str) -> MethodRouter<App> {
    get(async move || ([(CONTENT_TYPE, format!("{kind}; charset=utf-8"))], text))
}

/// Under a prefix the path may lack its last slash, and links would then lead out of it.
async fn home(OriginalUri(uri): OriginalUri) -> Redirect {
    match uri.path().rsplit('/').next().unwrap_or_default() {
        "" => Redirect::to("overview"),
        prefix => Redirect::to(&format!("./{prefix}/overview")),
    }
}

impl fmt::Debug for Dashboard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Dashboard")
            .field("read_only", &self.read_only)
            .finish_non_exhaustive()
    }
}
