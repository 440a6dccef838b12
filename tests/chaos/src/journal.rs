//! The record of what handlers did, kept outside any transaction.
//!
//! All workers append to one file, so its lines are in the order of events without any clock.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

/// It divides a page, so a kill, which cuts a write only between pages, leaves no half line.
const LINE_BYTES: usize = 16;

/// Who ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Handler {
    /// Slow at times, and never fails.
    Plain = b'p',
    /// Fails the first attempt at some events.
    Flaky = b'f',
    /// Takes many events at once.
    Batch = b'b',
    /// Keeps each account's order.
    Ordered = b'o',
    /// Writes a booking through `tx`, and publishes the follow-up.
    Book = b't',
    /// Writes a receipt for the follow-up through `tx`.
    Receipt = b'r',
}

impl Handler {
    /// Every handler.
    pub const ALL: [Self; 6] =
        [Self::Plain, Self::Flaky, Self::Batch, Self::Ordered, Self::Book, Self::Receipt];
}

/// How far it got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Step {
    /// It was called. Only the handlers that are ordered or have a `tx` say so.
    Started = b'>',
    /// It is about to return the error that the event asked for.
    Failed = b'-',
    /// It is about to return `Ok`.
    Succeeded = b'+',
}

/// One line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Who ran.
    pub handler: Handler,
    /// How far it got.
    pub step: Step,
    /// Its attempt, up to 9.
    pub attempt: u32,
    /// The event's id in `facts`.
    pub id: i64,
}

impl Entry {
    fn parse(line: &[u8]) -> Option<Self> {
        let [handler, step, attempt, b' ', id @ .., b'\n'] = line else { return None };
        let steps = [Step::Started, Step::Failed, Step::Succeeded];
        Some(Self {
            handler: Handler::ALL.into_iter().find(|&known| known as u8 == *handler)?,
            step: steps.into_iter().find(|&known| known as u8 == *step)?,
            attempt: char::from(*attempt).to_digit(10)?,
            id: str::from_utf8(id).ok()?.parse().ok()?,
        })
    }
}

/// The file, open for appending.
#[derive(Clone, Debug)]
pub struct Journal(Arc<File>);

impl Journal {
    /// Opens it, or makes it.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self(Arc::new(OpenOptions::new().create(true).append(true).open(path)?)))
    }

    /// Appends entries with one write.
    pub fn append(&self, entries: impl IntoIterator<Item = Entry>) -> io::Result<()> {
        let mut lines = Vec::new();
        for Entry { handler, step, attempt, id } in entries {
            lines.extend([handler as u8, step as u8]);
            writeln!(lines, "{} {id:011}", attempt.min(9))?;
        }
        (&*self.0).write_all(&lines)
    }

    /// Every entry of a journal, oldest first.
    pub fn read(path: &Path) -> Result<Vec<Entry>> {
        let bytes = std::fs::read(path).context("cannot read the journal")?;
        let parse = |(line, number): (&[u8], u64)| {
            Entry::parse(line).with_context(|| format!("line {number} of the journal is damaged"))
        };
        bytes.chunks(LINE_BYTES).zip(1..).map(parse).collect()
    }
}
