//! The routes. They only write and publish; the worker does the rest.

mod api;
mod error;
mod login;
mod provider;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post, put};
use outbox_worker::Dashboard;

use crate::config::Config;
use crate::database::Pool;

const LARGEST_BODY: usize = 64 * 1024;

#[derive(Clone)]
struct App {
    pool: Pool,
    config: Arc<Config>,
}

pub fn router(pool: Pool, config: Config) -> Router {
    let app = App { pool: pool.clone(), config: Arc::new(config) };
    Router::new()
        .route("/products/{tenant}/{sku}", put(api::put_product).get(api::get_product))
        .route("/orders", post(api::place_order))
        .route("/orders/{order}", get(api::get_order))
        .nest("/outbox", Dashboard::new(pool).router())
        .layer(from_fn_with_state(app.clone(), login::require_password))
        // After the login's layer, as the provider signs instead.
        .route("/webhooks/provider", post(provider::receive))
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .with_state(app)
}
