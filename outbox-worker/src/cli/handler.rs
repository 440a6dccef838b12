//! `handlers show` and `handlers jobs`.

use std::num::NonZeroUsize;

use clap::{Args, ValueEnum};
use outbox_engine::phrases::timestamp;

use super::output::{Output, facts, table_omitting};
use crate::admin::{Admin, Page};

#[derive(Args)]
pub(super) struct JobsOptions {
    /// The handler's id, or an alias
    id: String,
    /// Which jobs. Those that run are among the waiting ones
    #[arg(long, default_value = "waiting", ignore_case = true)]
    state: Which,
    /// How many to a page
    #[arg(long, default_value = "50")]
    limit: NonZeroUsize,
    /// Which page, from 1
    #[arg(long, default_value = "1")]
    page: NonZeroUsize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Which {
    Waiting,
    Retrying,
    Dead,
}

pub(super) async fn show(admin: &Admin, id: &str, output: Output) -> anyhow::Result<()> {
    output.show(&admin.handler(id).await?, |details| {
        let info = details.info();
        let jobs = format!(
            "{} open, {} of them retrying; {} dead",
            info.backlog(),
            info.retrying(),
            info.dead()
        );
        let head = [
            ("handler", info.id().to_owned()),
            ("state", info.state().to_string()),
            ("jobs", jobs),
        ];
        facts(head.into_iter().map(|(name, value)| (name, Some(value))).chain(details.facts()))
    })
}

pub(super) async fn jobs(
    admin: &Admin,
    options: JobsOptions,
    output: Output,
) -> anyhow::Result<()> {
    let JobsOptions { id, state, limit, page: number } = options;
    let page = Page::new((number.get() - 1).saturating_mul(limit.get()), limit.get());
    let listed = |time, rows: Vec<[String; 7]>| {
        let header = ["JOB", "TYPE", "KEY", "STATE", "FAILURES", time, "LAST ERROR"];
        match rows.len() {
            0 => "none here; --state takes waiting, retrying or dead".into(),
            shown if shown < limit.get() => {
                table_omitting(&["KEY", "LAST ERROR"], header, rows.into_iter())
            }
            _ => {
                table_omitting(&["KEY", "LAST ERROR"], header, rows.into_iter())
                    + "\n\na higher --page may have more"
            }
        }
    };
    let jobs = match state {
        Which::Waiting => admin.waiting_jobs(&id, page).await?,
        Which::Retrying => admin.retrying_jobs(&id, page).await?,
        Which::Dead => {
            return output.show(&admin.dead_jobs().handler(id).list(page).await?, |jobs| {
                let rows = jobs.iter().map(|job| {
                    let (attempts, time) = (job.attempts().to_string(), timestamp(job.died_at()));
                    let (key, error) =
                        (job.key().unwrap_or_default(), format!("{:.200}", job.error()));
                    [job.job_id(), job.event_type(), key, "dead", &attempts, &time, &error]
                        .map(str::to_owned)
                });
                listed("DIED", rows.collect())
            });
        }
    };
    output.show(&jobs, |jobs| {
        let rows = jobs.iter().map(|job| {
            let (attempts, time) = (job.attempts().to_string(), timestamp(job.due_at()));
            let (key, error) = (
                job.key().unwrap_or_default(),
                format!("{:.200}", job.error().unwrap_or_default()),
            );
            [
                job.job_id(),
                job.event_type(),
                key,
                &job.state().to_string(),
                &attempts,
                &time,
                &error,
            ]
            .map(str::to_owned)
        });
        listed("DUE", rows.collect())
    })
}
