//! When the calls of the handler with a `tenant_rate` started. The journal has no clock.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};

/// The file lies beside the journal.
const EXTENSION: &str = "times";

/// Appends this moment, in a line of 32 bytes, which a kill cannot cut.
pub fn append(journal: &Path, id: i64) -> Result<()> {
    let line = format!("{id:011} {:019}\n", UNIX_EPOCH.elapsed()?.as_micros());
    let file = OpenOptions::new().create(true).append(true).open(journal.with_extension(EXTENSION));
    Ok(file?.write_all(line.as_bytes())?)
}

/// The id of each call's event, and its time.
pub fn read(journal: &Path) -> Result<Vec<(i64, Duration)>> {
    let text = match fs::read_to_string(journal.with_extension(EXTENSION)) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        text => text?,
    };
    let parse = |line: &str| {
        let (id, time) = line.split_once(' ')?;
        Some((id.parse().ok()?, Duration::from_micros(time.parse().ok()?)))
    };
    text.lines().map(|line| parse(line).context("a start time is damaged")).collect()
}
