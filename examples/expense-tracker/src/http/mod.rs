//! The HTTP server. It only writes and publishes; `expense-worker` runs the handlers.

mod error;
mod routes;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use database::Pool;
use tokio::net::TcpListener;

use self::error::ApiError;

const REQUEST_DEADLINE: Duration = Duration::from_secs(30);

pub async fn serve(pool: Pool, address: SocketAddr) -> Result<()> {
    let stop = stop_signal()?;
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    println!("listening on http://{}", listener.local_addr()?);

    let api = routes::router(pool).layer(middleware::from_fn(enforce_deadline));
    Ok(axum::serve(listener, api).with_graceful_shutdown(stop).await?)
}

async fn enforce_deadline(request: Request, next: Next) -> Result<Response, ApiError> {
    tokio::time::timeout(REQUEST_DEADLINE, next.run(request)).await.map_err(|_| {
        let message = "the request timed out; a change may or may not have been saved";
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message)
    })
}

#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
