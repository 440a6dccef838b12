//! `dashboard`.

use anyhow::{Context, ensure};
use serde_json::json;

use super::arguments::DashboardOptions;
use super::database::DatabaseUrl;
use super::output::Output;
use super::{http, run};
use outbox_dashboard::admit_only;

const SHORTEST_TOKEN: usize = 16;

pub(super) async fn serve(
    database: &DatabaseUrl,
    options: DashboardOptions,
    output: Output,
) -> anyhow::Result<()> {
    let DashboardOptions { listen, token, read_only } = options;
    let token = token.as_deref().map(str::trim);
    ensure!(
        token != Some(""),
        "OUTBOX_TOKEN or --token is empty: give a token, or unset it to serve this machine without one"
    );
    ensure!(
        token.is_some() || listen.ip().to_canonical().is_loopback(),
        "{listen} is open to other machines, so the dashboard needs a token there: set OUTBOX_TOKEN"
    );
    ensure!(
        token.is_none_or(|token| token.chars().count() >= SHORTEST_TOKEN),
        "the token must have at least {SHORTEST_TOKEN} characters"
    );
    let router = admit_only(token, database.dashboard().await?.read_only(read_only).router());

    let signalled = run::on_signal().context("cannot listen for signals")?;
    let listener = tokio::net::TcpListener::from_std(http::bind(listen)?)?;
    let url = format!("http://{}/", listener.local_addr()?);
    output.show(&json!({ "url": url }), |_| format!("the dashboard is at {url}"))?;
    tokio::select! {
        never = http::serve(listener, router) => match never {},
        _ = signalled => Ok(()),
    }
}
