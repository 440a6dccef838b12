//! The record of what handlers did, kept outside any transaction.
//!
//! All workers append to one file, so its lines are in the order of events without any clock.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

/// It divides a page, so a kill, which cuts a write only between pages, leaves no half line.
const LINE_BYTES: usize = 16;
/// The fourth byte of a line tells which release wrote it.
const OLD_RELEASE: u8 = b' ';
const NEW_RELEASE: u8 = b'*';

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
    /// Takes every event through a pattern, in each account's order.
    Audit = b'a',
    /// The same handler, at a follow-up.
    AuditFollowUp = b'u',
    /// Has a `concurrency` and a `rate`.
    Limited = b'l',
    /// Takes batches, one at a time, and fails those with an event that stumbles.
    Grouped = b'g',
    /// Has a `tenant_concurrency` and a `tenant_rate`.
    Capped = b'C',
    /// Has two slots for all tenants, of which one has a backlog.
    Crowded = b'W',
    /// Takes large payloads.
    Large = b'L',
    /// Hangs at the first attempt, until its timeout.
    Hanging = b'h',
    /// Fails every attempt, so its jobs die.
    Failing = b'x',
    /// Hangs for as long as the run keeps a gate closed.
    Gated = b'w',
    /// Succeeds only once many of its calls run at the same time.
    Parallel = b'c',
}

impl Handler {
    /// Every handler.
    pub const ALL: [Self; 17] = [
        Self::Plain,
        Self::Flaky,
        Self::Batch,
        Self::Ordered,
        Self::Book,
        Self::Receipt,
        Self::Audit,
        Self::AuditFollowUp,
        Self::Limited,
        Self::Grouped,
        Self::Capped,
        Self::Crowded,
        Self::Large,
        Self::Hanging,
        Self::Failing,
        Self::Gated,
        Self::Parallel,
    ];

    /// Whether it must keep making progress. The pattern handler's jobs are held on purpose.
    pub fn is_healthy(self) -> bool {
        use Handler::*;
        !matches!(self, Hanging | Failing | Gated | Audit | AuditFollowUp)
    }
}

/// How far it got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Step {
    /// It was called. Only the handlers that are ordered, gated, capped or have a `tx` say so.
    Started = b'>',
    /// It is about to fail, as the event asked.
    Failed = b'-',
    /// Postgres cancelled a statement of the handler's own, for a timeout or a deadlock.
    Cancelled = b'!',
    /// It is about to return `Ok`.
    Succeeded = b'+',
    /// Its context has another tenant than the event was published with.
    WrongTenant = b'?',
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
        let [handler, step, attempt, OLD_RELEASE | NEW_RELEASE, id @ .., b'\n'] = line else {
            return None;
        };
        let steps =
            [Step::Started, Step::Failed, Step::Cancelled, Step::Succeeded, Step::WrongTenant];
        Some(Self {
            handler: Handler::ALL.into_iter().find(|&known| known as u8 == *handler)?,
            step: steps.into_iter().find(|&known| known as u8 == *step)?,
            attempt: char::from(*attempt).to_digit(10)?,
            id: str::from_utf8(id).ok()?.parse().ok()?,
        })
    }
}

/// How many calls succeeded in the workers of each release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Runs {
    /// In those of the last release.
    pub old: usize,
    /// In today's.
    pub new: usize,
}

/// The file, open for appending.
#[derive(Clone, Debug)]
pub struct Journal {
    file: Arc<File>,
    release: u8,
}

impl Journal {
    /// Opens it, or makes it.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let file = Arc::new(OpenOptions::new().create(true).append(true).open(path)?);
        Ok(Self { file, release: OLD_RELEASE })
    }

    /// Marks what it appends as the work of today's release.
    pub fn of_new_release(self) -> Self {
        Self { release: NEW_RELEASE, ..self }
    }

    /// Appends entries with one write.
    pub fn append(&self, entries: impl IntoIterator<Item = Entry>) -> io::Result<()> {
        let mut lines = Vec::new();
        for Entry { handler, step, attempt, id } in entries {
            lines.extend([handler as u8, step as u8]);
            writeln!(lines, "{}{}{id:011}", attempt.min(9), char::from(self.release))?;
        }
        (&*self.file).write_all(&lines)
    }

    /// Counts the successes in a journal, which may still be growing.
    pub fn count_runs(path: &Path) -> Result<Runs> {
        let bytes = std::fs::read(path).context("cannot read the journal")?;
        let count = |release| {
            let lines = bytes.chunks_exact(LINE_BYTES);
            lines.filter(|line| line[1] == Step::Succeeded as u8 && line[3] == release).count()
        };
        Ok(Runs { old: count(OLD_RELEASE), new: count(NEW_RELEASE) })
    }

    /// How many lines a journal has so far.
    pub fn length(path: &Path) -> Result<usize> {
        let bytes = std::fs::metadata(path).context("cannot read the journal")?.len();
        Ok(usize::try_from(bytes)? / LINE_BYTES)
    }

    /// The entries after the first `skipped` of a journal, which may still be growing.
    pub fn read_after(path: &Path, skipped: usize) -> Result<Vec<Entry>> {
        let mut bytes = vec![0; Self::length(path)?.saturating_sub(skipped) * LINE_BYTES];
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(u64::try_from(skipped * LINE_BYTES)?))?;
        file.read_exact(&mut bytes)?;
        parse(&bytes, skipped)
    }

    /// Every entry of a journal, oldest first.
    pub fn read(path: &Path) -> Result<Vec<Entry>> {
        parse(&std::fs::read(path).context("cannot read the journal")?, 0)
    }
}

fn parse(bytes: &[u8], skipped: usize) -> Result<Vec<Entry>> {
    let entry = |(line, number): (&[u8], usize)| {
        Entry::parse(line).with_context(|| format!("line {number} of the journal is damaged"))
    };
    bytes.chunks(LINE_BYTES).zip(skipped + 1..).map(entry).collect()
}
