//! `--metrics-listen`.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;

use super::http;
use crate::Health;

const BUCKETS: [f64; 12] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0];

/// Serves from a thread of its own, so that it answers whatever else is stuck.
pub(super) fn serve(address: SocketAddr, health: &Health) -> anyhow::Result<()> {
    let listener = http::bind(address)?;
    let address = listener.local_addr()?;
    let metrics = PrometheusBuilder::new()
        .set_buckets(&BUCKETS)?
        .install_recorder()
        .context("--metrics-listen installs a metrics recorder, and this program has its own")?;
    let page = metrics.clone();
    let page = get(async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], page.render()));
    let router = health.router().route("/metrics", page);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _entered = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    // The recorder keeps every duration until this sorts them into buckets.
    runtime.spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            metrics.run_upkeep();
        }
    });
    std::thread::Builder::new()
        .name("outbox-telemetry".into())
        .spawn(move || runtime.block_on(http::serve(listener, router)))?;
    tracing::info!(%address, "serving /metrics, /livez and /readyz");
    Ok(())
}
