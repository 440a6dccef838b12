//! A client for the pages that a test's own processes serve.

use anyhow::{Context as _, Result};
use ureq::config::Config;
use ureq::http::{HeaderMap, Method, Request};

use crate::wait::PATIENCE;
use crate::{Command, Process, wait_for};

/// Starts a worker that serves its metrics and probes on a free port.
pub async fn monitored(worker: Command<'_>) -> Result<(Process, Site)> {
    let worker = worker.args(["--metrics-listen", "127.0.0.1:0"]).start().await?;
    let log = worker.log()?;
    let (_, rest) = log.split_once("address=").context("it logged no address")?;
    let address = rest.split_whitespace().next().unwrap_or_default();
    Ok((worker, Site::at(format!("http://{address}/"))))
}

/// Starts `dashboard` on a free port.
pub async fn dashboard(command: Command<'_>) -> Result<(Process, Site)> {
    let mut process = command.env("OUTBOX_LISTEN", "127.0.0.1:0").spawn()?;
    let url = wait_for("the dashboard's address", async || {
        anyhow::ensure!(process.is_running()?, "it ended first");
        let said = process.results()?;
        Ok(said
            .strip_prefix("the dashboard is at ")
            .and_then(|url| url.strip_suffix('\n'))
            .map(Site::at))
    })
    .await?;
    Ok((process, url))
}

/// A server on this machine, and the headers to send it. Redirects are not followed.
#[derive(Clone, Debug)]
pub struct Site {
    /// Its address, with a last slash.
    pub url: String,
    headers: Vec<(&'static str, String)>,
}

/// What a [`Site`] answered.
#[derive(Debug)]
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub text: String,
}

impl Site {
    /// The server at this address.
    pub fn at(url: impl Into<String>) -> Self {
        Self { url: url.into(), headers: Vec::new() }
    }

    /// The same server, asked with one more header.
    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut site = self.clone();
        site.headers.push((name, value.to_owned()));
        site
    }

    /// Gets a path.
    pub async fn get(&self, path: &str) -> Result<Reply> {
        self.ask(Method::GET, path, String::new()).await
    }

    /// Posts a form.
    pub async fn post(&self, path: &str, form: &[(&str, &str)]) -> Result<Reply> {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let site = self.with("content-type", "application/x-www-form-urlencoded");
        site.ask(Method::POST, path, body).await
    }

    async fn ask(&self, method: Method, path: &str, body: String) -> Result<Reply> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let request = request.body(body)?;
        let config = Config::builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
        let exchange = move || {
            let (head, mut body) = agent.run(request)?.into_parts();
            let text = body.read_to_string()?;
            Ok(Reply { status: head.status.as_u16(), headers: head.headers, text })
        };
        tokio::task::spawn_blocking(exchange).await?
    }
}
