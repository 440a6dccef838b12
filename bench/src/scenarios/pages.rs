//! How long `status` and the dashboard's pages take to answer about a large outbox.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Deserializer, Value};
use sqlx::Executor;

use crate::lab::{Lab, Setup, Site};
use crate::report::{Report, milliseconds};
use crate::worker::{Job, Program};
use crate::workload::{Created, HANDLERS, seed};

const EVENTS: usize = 5_000_000;
const TIMES: usize = 5;
/// Most of these match nothing, which is the slowest.
const SEARCHES: [&str; 10] = [
    "",
    "q=no-such-key",
    "type=no.such",
    "tenant=nobody",
    "until=1h",
    "state=dead",
    "state=retrying",
    "state=waiting",
    "state=delayed",
    "state=done",
];

pub async fn measure(lab: &Lab, report: &mut Report) -> Result<()> {
    let site = lab.site(Setup::Postgres).await?;
    // Records the handlers.
    Job::at(&site, 0).drain(HANDLERS)?;
    seed::<Created, _>(&site.pool, EVENTS).await?;
    site.pool.execute("VACUUM ANALYZE").await?;
    time_answers(&site, &format!("answer with {EVENTS} events pending, ms"), report)?;

    output(command(&site, &["relay", "--until-idle"])?)?;
    site.pool.execute("VACUUM ANALYZE").await?;
    let measure = format!("answer with {EVENTS} events and {} open jobs, ms", EVENTS * HANDLERS);
    time_answers(&site, &measure, report)
}

fn command(site: &Site, arguments: &[&str]) -> Result<Command> {
    let mut command = Program::Commands.command()?;
    command.args(arguments).arg("--json").env("DATABASE_URL", &site.url).env_remove("REDIS_URL");
    Ok(command)
}

fn output(mut command: Command) -> Result<Vec<u8>> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

fn time_answers(site: &Site, measure: &str, report: &mut Report) -> Result<()> {
    let mut time = |what: &str, ask: &dyn Fn() -> Result<Vec<u8>>| {
        for _ in 0..TIMES {
            let started = Instant::now();
            ask()?;
            report.add(measure, what, milliseconds(started, Instant::now()));
        }
        anyhow::Ok(())
    };
    time("status", &|| output(command(site, &["status"])?))?;

    let newest: Value = serde_json::from_slice(&output(command(site, &["event", "find"])?)?)?;
    let story = format!("event?id={}", newest[0]["event_id"].as_str().context("no event")?);
    let mut dashboard =
        command(site, &["dashboard", "--listen", "127.0.0.1:0"])?.stdout(Stdio::piped()).spawn()?;
    let timed = (|| {
        let said = Deserializer::from_reader(dashboard.stdout.take().context("no output")?);
        let said: Value = said.into_iter().next().context("the dashboard did not start")??;
        let url = said["url"].as_str().context("the dashboard gave no address")?;
        let config = ureq::config::Config::builder().proxy(None);
        let agent = config.timeout_global(Some(Duration::from_secs(60))).build().new_agent();
        let handlers: Value = serde_json::from_slice(&output(command(site, &["handlers"])?)?)?;
        let handler = format!("handler?id={}", handlers[0]["id"].as_str().context("no handler")?);
        let searches = SEARCHES.map(|query| format!("events?{query}"));
        let others = ["overview", "flow", &story, &handler, "dead", "workers"];
        for path in searches.iter().map(String::as_str).chain(others) {
            let get = || Ok(agent.get(format!("{url}{path}")).call()?.body_mut().read_to_vec()?);
            time(&format!("page {}", path.split("?id=").next().unwrap_or(path)), &get)?;
        }
        Ok(())
    })();
    dashboard.kill()?;
    dashboard.wait()?;
    timed
}
