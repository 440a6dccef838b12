//! Another system, played by a server on loopback.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

/// How long anything in the story is waited for.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A request that a [`Peer`] got.
#[derive(Clone)]
pub struct Call {
    /// Its path.
    pub path: String,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body, as it came.
    pub body: String,
    /// Its body as JSON, or `null` if it is none.
    pub json: Value,
    /// Whether the answer was a success.
    pub accepted: bool,
}

/// A server that keeps every call, and stops when dropped.
pub struct Peer {
    url: String,
    calls: watch::Receiver<Vec<Call>>,
    server: JoinHandle<std::io::Result<()>>,
}

impl Peer {
    /// `answer` gets each call, and how many came before it.
    pub async fn start(
        answer: impl Fn(&Call, usize) -> Response + Clone + Send + Sync + 'static,
    ) -> Result<Self> {
        let (record, calls) = watch::channel(Vec::new());
        let routes = Router::new().fallback(async move |uri: Uri, headers, body: String| {
            let json = serde_json::from_str(&body).unwrap_or_default();
            let call = Call { path: uri.path().into(), headers, body, json, accepted: false };
            let mut response = Response::default();
            record.send_modify(|calls| {
                response = answer(&call, calls.len());
                calls.push(Call { accepted: response.status().is_success(), ..call });
            });
            response
        });
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        Ok(Self { url, calls, server: tokio::spawn(axum::serve(listener, routes).into_future()) })
    }

    /// Where it listens.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The calls so far, oldest first.
    pub fn calls(&self) -> Vec<Call> {
        self.calls.borrow().clone()
    }

    /// The first call that is wanted, once it has come.
    pub async fn wait_for(&self, what: &str, is_wanted: impl Fn(&Call) -> bool) -> Result<Call> {
        let mut calls = self.calls.clone();
        let found = async {
            loop {
                if let Some(call) = calls.borrow_and_update().iter().find(|call| is_wanted(call)) {
                    return Ok(call.clone());
                }
                calls.changed().await?;
            }
        };
        tokio::time::timeout(PATIENCE, found).await.with_context(|| format!("no {what} came"))?
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.server.abort();
    }
}
