//! The HTTP server and a worker, in one process.

use anyhow::Result;
use outbox_worker::Worker;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::config::Config;
use crate::database::Pool;
use crate::http;

/// Runs until `stop` resolves or the worker breaks.
pub async fn run(
    pool: Pool,
    config: Config,
    listener: TcpListener,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Result<()> {
    // The service is named as `shop-worker` names its own, so that the two are one.
    let worker = Worker::builder(pool.clone()).service("shop-worker").state(config.clone());
    let worker = worker.build().await?;

    let (mut server_ended, server_alive) = oneshot::channel::<()>();
    let server = async {
        axum::serve(listener, http::router(pool, config)).with_graceful_shutdown(stop).await?;
        drop(server_alive);
        anyhow::Ok(())
    };
    tokio::try_join!(server, async { Ok(worker.run(server_ended.closed()).await?) })?;
    Ok(())
}
