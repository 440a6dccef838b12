//! `process list`, `process show` and `process cancel`.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::bail;
use clap::{Args, Subcommand, ValueEnum};
use outbox_engine::phrases::{readable_json, timestamp};
use serde::Serialize;
use serde_json::json;

use super::output::{Output, Stored, facts, indented, inert, table, table_omitting};
use crate::ErrorKind;
use crate::admin::{Admin, InstanceDetails, InstanceStatus, InstanceSummary, Page, Status};

/// How long `cancel` waits for a worker to carry it out.
const CANCEL_WAIT: Duration = Duration::from_secs(5);

#[derive(Subcommand)]
pub(super) enum ProcessAction {
    /// List instances, newest first
    List(ListOptions),
    /// Show an instance's state, what it waits for, its timers and its history
    Show(Named),
    /// Have a worker run an open instance's `on_cancel` step, and end it
    Cancel(Named),
}

#[derive(Args)]
pub(super) struct Named {
    /// The process's name
    name: String,
    /// The instance's id
    #[arg(allow_negative_numbers = true)]
    id: String,
}

#[derive(Args)]
pub(super) struct ListOptions {
    /// Only those of this process
    name: Option<String>,
    /// Only those with this status
    #[arg(long, ignore_case = true)]
    status: Option<StatusFilter>,
    /// Only those that have a dead job
    #[arg(long, conflicts_with = "idle")]
    stuck: bool,
    /// Only open ones that have no timer, and have had no event for a day
    #[arg(long)]
    idle: bool,
    /// How many to a page
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// Which page
    #[arg(long, default_value = "1")]
    page: NonZeroUsize,
}

#[derive(Clone, Copy, ValueEnum)]
enum StatusFilter {
    Waiting,
    Open,
    Finished,
    Cancelled,
}

pub(super) async fn act(
    admin: &Admin,
    action: ProcessAction,
    output: Output,
) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Shown<'s> {
        #[serde(flatten)]
        details: &'s InstanceDetails,
        state: Option<Stored<'s>>,
    }
    match action {
        ProcessAction::List(options) => list(admin, options, output).await,
        ProcessAction::Show(Named { name, id }) => {
            let details = admin.instance(&name, &id).await?;
            output
                .show(&Shown { details: &details, state: details.state().map(Stored::new) }, |_| {
                    describe(&details)
                })
        }
        ProcessAction::Cancel(instance) => cancel(admin, instance, output).await,
    }
}

/// The part of `status`. Nothing for a program without processes.
pub(super) fn overview(status: &Status) -> String {
    let rows = status.processes().iter().map(|process| {
        let counts = [process.open(), process.waiting(), process.stuck(), process.idle()];
        let [open, waiting, stuck, idle] = counts.map(|count| count.to_string());
        [process.name().to_owned(), open, waiting, stuck, idle]
    });
    match status.processes() {
        [] => String::new(),
        _ => format!("\n\n{}", table(["PROCESS", "OPEN", "NOT STARTED", "STUCK", "IDLE"], rows)),
    }
}

async fn list(admin: &Admin, options: ListOptions, output: Output) -> anyhow::Result<()> {
    let mut instances = admin.instances();
    if let Some(name) = options.name {
        instances = instances.process(name);
    }
    if let Some(status) = options.status {
        instances = instances.status(match status {
            StatusFilter::Waiting => InstanceStatus::Waiting,
            StatusFilter::Open => InstanceStatus::Open,
            StatusFilter::Finished => InstanceStatus::Finished,
            StatusFilter::Cancelled => InstanceStatus::Cancelled,
        });
    }
    if options.stuck {
        instances = instances.stuck();
    } else if options.idle {
        instances = instances.idle();
    }
    let (limit, page) = (options.limit as usize, options.page.get());
    let mut found = instances.list(Page::new((page - 1).saturating_mul(limit), limit + 1)).await?;
    if found.len() > limit {
        found.truncate(limit);
        eprintln!("--page {} has more", page.saturating_add(1));
    }
    let row = |instance: &InstanceSummary| {
        [
            instance.process().to_owned(),
            instance.id().to_owned(),
            status(instance),
            instance.outcome().unwrap_or_default().to_owned(),
            instance.tenant().unwrap_or_default().to_owned(),
            timestamp(instance.status_since()),
        ]
    };
    let header = ["PROCESS", "ID", "STATUS", "OUTCOME", "TENANT", "SINCE"];
    output.show(&found, |found| match found.is_empty() {
        true => "no kept instance matches".into(),
        false => table_omitting(&["OUTCOME", "TENANT"], header, found.iter().map(row)),
    })
}

async fn cancel(admin: &Admin, Named { name, id }: Named, output: Output) -> anyhow::Result<()> {
    let event = admin.cancel_instance(&name, &id).await?;
    match admin.wait_for(&event, CANCEL_WAIT).await {
        Err(error) if error.kind() != ErrorKind::TimedOut => return Err(error.into()),
        _ => {}
    }
    let details = admin.instance(&name, &id).await?;
    let failure = details.pending().iter().find(|job| job.event_id() == event);
    if let Some((job, error)) = failure.and_then(|job| Some((job, job.error()?))) {
        bail!(
            "the `on_cancel` step has failed, and its job {} is {}: {error}",
            job.job_id(),
            job.state()
        );
    }
    let (status, id) = (details.summary().status(), inert(&id));
    output.show(&json!({ "status": status, "event_id": event }), |_| match status {
        InstanceStatus::Open => {
            format!("{name} {id} will be cancelled as soon as a worker gets to it")
        }
        InstanceStatus::Cancelled => format!("cancelled {name} {id}"),
        _ => format!("{name} {id} has finished before it could be cancelled"),
    })
}

fn status(instance: &InstanceSummary) -> String {
    format!("{}{}", instance.status().as_str(), if instance.is_stuck() { ", stuck" } else { "" })
}

fn describe(details: &InstanceDetails) -> String {
    let instance = details.summary();
    let mut text = facts([
        ("process", Some(instance.process().to_owned())),
        ("id", Some(instance.id().to_owned())),
        ("status", Some(status(instance))),
        ("since", Some(timestamp(instance.status_since()))),
        ("outcome", instance.outcome().map(str::to_owned)),
        ("tenant", instance.tenant().map(str::to_owned)),
        ("key", details.key().map(str::to_owned)),
        ("waits for", Some(details.waits_for().join(", ")).filter(|types| !types.is_empty())),
    ]);
    let timers = (details.timers().iter()).map(|timer| {
        [
            timer.name().to_owned(),
            timer.due_at().map_or("never: its event is gone".into(), timestamp),
        ]
    });
    let pending = details.pending().iter().map(|job| {
        let until = job.due_at().map(|time| format!(" until {}", timestamp(time)));
        let state = job.state().to_owned() + &until.unwrap_or_default();
        [job.name(), &state, job.job_id(), job.error().unwrap_or_default()].map(str::to_owned)
    });
    let history = details.history().iter().map(|entry| {
        let (number, at, step) =
            (entry.number().to_string(), timestamp(entry.at()), entry.step().unwrap_or("-"));
        [&number, &at, entry.kind().as_str(), entry.name(), step, entry.event_id()]
            .map(str::to_owned)
    });
    for (heading, is_empty, rows) in [
        (
            &*format!("state, version {}", details.version()),
            details.state().is_none(),
            readable_json(details.state().unwrap_or_default()),
        ),
        ("timers", details.timers().is_empty(), table(["TIMER", "DUE"], timers)),
        (
            "events that are not done",
            details.pending().is_empty(),
            table_omitting(&["ERROR"], ["EVENT", "STATE", "JOB", "ERROR"], pending),
        ),
        (
            "history",
            details.history().is_empty(),
            table(["", "AT", "KIND", "NAME", "STEP", "EVENT"], history),
        ),
    ] {
        if !is_empty {
            text += &format!("\n\n{heading}\n{}", indented(&rows));
        }
    }
    text
}
