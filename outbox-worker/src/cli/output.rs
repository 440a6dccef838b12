//! Results on standard output, and causes on standard error.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Instant;

use clap::error::ErrorKind;
use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::value::RawValue;

use super::arguments::LogFormat;
pub(super) use outbox_engine::phrases::{age, counted};

#[derive(Clone, Copy)]
pub(super) struct Output {
    pub json: bool,
}

impl Output {
    /// Prints the value as JSON, or the text that it makes for people.
    pub fn show<T: Serialize>(
        self,
        value: &T,
        text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        print(&if self.json { serde_json::to_string_pretty(value)? } else { text(value) })
    }
}

/// JSON goes in as it was stored, digit for digit, and anything else as a string.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Stored<'s> {
    Json(&'s RawValue),
    Text(&'s str),
}

impl<'s> Stored<'s> {
    pub fn new(text: &'s str) -> Self {
        serde_json::from_str(text).map_or(Self::Text(text), Self::Json)
    }
}

pub(super) fn print(text: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout().lock(), "{text}") {
        // The reader, such as `head`, has all it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}

/// One line in which stored text cannot steer the terminal.
pub(super) fn inert(text: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\'' | '\\' => character.to_string(),
        _ => character.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}

pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    table_omitting(&[], header, rows.into_iter())
}

/// A [`table`] that leaves out each of the `optional` columns in which no row has anything.
pub(super) fn table_omitting<const N: usize>(
    optional: &[&str],
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = rows.collect();
    let is_shown = |&column: &usize| {
        !optional.contains(&header[column]) || rows.iter().any(|row| !row[column].is_empty())
    };
    let columns: Vec<usize> = (0..N).filter(is_shown).collect();
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(columns.iter().map(|&column| header[column]));
    table.add_rows(rows.iter().map(|row| columns.iter().map(|&column| inert(&row[column]))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// A line for each name that has a value.
pub(super) fn facts<'n>(facts: impl IntoIterator<Item = (&'n str, Option<String>)>) -> String {
    let line =
        |(name, value): (&str, Option<String>)| Some(format!("{name:<13}{}", inert(&value?)));
    facts.into_iter().filter_map(line).collect::<Vec<_>>().join("\n")
}

/// Lines that keep their breaks, each made [`inert`] and indented.
pub(super) fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {}", inert(line))).collect::<Vec<_>>().join("\n")
}

/// Tells of long work on standard error, at once and then at most once a second.
#[derive(Default)]
pub(super) struct Progress(Option<Instant>);

impl Progress {
    pub fn show(&mut self, done: u64, total: u64, things: &str) {
        if (1..total).contains(&done) && self.0.is_none_or(|at| at.elapsed().as_secs() >= 1) {
            self.0 = Some(Instant::now());
            eprintln!("{done} of {total} {things}");
        }
    }
}

/// A check ran, found something wrong, and has said what.
#[derive(Debug, thiserror::Error)]
#[error("a check failed")]
pub(super) struct CheckFailed;

/// Asks a person at a terminal. Returns `None` if there is none.
pub(super) fn confirm(question: &str) -> anyhow::Result<Option<bool>> {
    if !io::stdin().is_terminal() {
        return Ok(None);
    }
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")))
}

pub(super) fn failure(error: &anyhow::Error, format: LogFormat) -> ExitCode {
    if error.is::<CheckFailed>() {
        return ExitCode::from(3);
    }
    let cause = one_line(error);
    match format {
        LogFormat::Text => eprintln!("error: {}", inert(&cause)),
        LogFormat::Json => {
            eprintln!("{}", serde_json::json!({ "level": "ERROR", "message": cause }))
        }
    }
    ExitCode::FAILURE
}

/// Each error of the chain, down to one of ours, whose message already names its source.
fn one_line(error: &anyhow::Error) -> String {
    let mut messages = Vec::new();
    for cause in error.chain() {
        messages.push(cause.to_string());
        if cause.is::<crate::Error>() {
            break;
        }
    }
    messages.join(": ")
}

/// Help as it is, and a mistake as one line.
pub(super) fn usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.to_string();
    let cause = text
        .lines()
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let words: Vec<String> = cause.flat_map(str::split_whitespace).map(without_password).collect();
    eprintln!("{}", inert(&words.join(" ")));
    ExitCode::from(2)
}

/// clap quotes what it did not expect, which may be a URL given without its flag.
fn without_password(word: &str) -> String {
    match word.split_once("://") {
        Some((scheme, _)) => format!("{scheme}://…'"),
        None => word.to_owned(),
    }
}
