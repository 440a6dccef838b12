//! Today's benchmarks beside another revision's. Each side is that revision's own program, run for one
//! round of one scenario at a time, so that a slow minute hits both.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use comfy_table::{Table, presets};

use crate::report::{Figure, Report, percentile, readable};
use crate::{Options, Scenario};

/// These need more than the other revision's benchmark programs, or are not in every revision.
const NOT_COMPARABLE: [Scenario; 14] = [
    Scenario::Highest,
    Scenario::FanOut,
    Scenario::Distance,
    Scenario::Soak,
    Scenario::Snapshot,
    Scenario::Bursts,
    Scenario::Hangs,
    Scenario::FullTenant,
    Scenario::Tenants,
    Scenario::Features,
    Scenario::Pages,
    Scenario::Bullmq,
    Scenario::Compile,
    Scenario::Migrate,
];
const DEFAULT_SCENARIOS: [Scenario; 3] = [Scenario::Drain, Scenario::Latency, Scenario::Publish];

pub fn run(options: &Options, revision: &str, their_program: &Path) -> Result<()> {
    let scenarios =
        if options.scenarios.is_empty() { &DEFAULT_SCENARIOS } else { &options.scenarios[..] };
    for scenario in scenarios {
        let name = name(scenario)?;
        ensure!(!NOT_COMPARABLE.contains(scenario), "`{name}` cannot be run with --against");
    }
    let programs = [their_program, &std::env::current_exe()?];
    let mut reports = [Report::default(), Report::default()];
    for round in 0..options.rounds {
        for scenario in scenarios {
            // Who goes first alternates too.
            for side in [round % 2, 1 - round % 2] {
                eprintln!(
                    "round {} of {}: {}",
                    round + 1,
                    options.rounds,
                    [revision, "this tree"][side]
                );
                for figure in run_once(programs[side], scenario, options)? {
                    reports[side].add(&figure.measure, &figure.contender, figure.median);
                }
            }
        }
    }
    let [theirs, ours] = &reports;
    println!("{}", table(revision, theirs, ours)?);
    println!("{}", serde_json::json!({ "against": theirs.figures(), "this_tree": ours.figures() }));
    Ok(())
}

fn name(value: &impl ValueEnum) -> Result<String> {
    Ok(value.to_possible_value().context("a value has no name")?.get_name().to_owned())
}

fn run_once(program: &Path, scenario: &Scenario, options: &Options) -> Result<Vec<Figure>> {
    let setups = options.setups.iter().map(name).collect::<Result<Vec<_>>>()?;
    let events: Vec<_> = options.events.iter().map(usize::to_string).collect();
    let mut command = Command::new(program);
    command.args([&name(scenario)?, "--rounds", "1"]);
    command.args(options.minutes.map(|minutes| format!("--minutes={minutes}")));
    // Not a flag, which older revisions would refuse.
    command.env("BENCH_NO_RIVALS", "true");
    command.args(["--setups", &setups.join(","), "--events", &events.join(",")]);
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot start {}", program.display()))?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{} failed:\n{log}", program.display());
    let json = str::from_utf8(&output.stdout)?.lines().last().context("it printed no figures")?;
    Ok(serde_json::from_str(json)?)
}

fn table(revision: &str, theirs: &Report, ours: &Report) -> Result<Table> {
    let range = |figure: &Figure| {
        [0.0, 1.0].map(|share| readable(percentile(&figure.samples, share))).join(" to ")
    };
    let mut table = Table::new();
    let ratio = format!("this tree ÷ {revision}");
    let header = ["measure", "contender", revision, "range", "this tree", "range", &ratio];
    table.load_preset(presets::ASCII_MARKDOWN).set_header(header);
    for our in ours.figures() {
        let Figure { measure, contender, .. } = our;
        let their = theirs.figure(measure, contender);
        let their = their.with_context(|| format!("{revision} has no figure for \"{measure}\""))?;
        table.add_row([
            measure,
            contender,
            &readable(their.median),
            &range(their),
            &readable(our.median),
            &range(our),
            &format!("{:.3}", our.median / their.median),
        ]);
    }
    Ok(table)
}
