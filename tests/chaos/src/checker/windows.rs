//! The checks of debouncing, and of dedupe keys with a life of their own.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;

use super::{Verdict, Violation};
use crate::database::Connection;
use crate::journal::Journal;
use crate::windows::JOURNAL;

/// For the rounding of the database's clock and of the driver's.
const SLACK_MS: i64 = 5;

/// A debounced event that committed.
#[derive(Clone, Copy, Debug)]
pub struct Edit {
    /// Rises in the order of commits.
    pub id: i64,
    /// Its key.
    pub document: i64,
    /// Whether its own transaction superseded it.
    pub is_draft: bool,
}

/// A `publish` with a dedupe key, in a transaction that committed.
#[derive(Clone, Copy, Debug)]
pub struct Alert {
    /// Rises in the order of commits.
    pub id: i64,
    /// Its key.
    pub topic: i64,
    /// The key's life.
    pub life_ms: i64,
    /// False for a duplicate.
    pub is_written: bool,
    /// The driver's clock before the call and after it.
    pub during_ms: (i64, i64),
}

/// What committed and what ran of the side load.
#[derive(Clone, Debug, Default)]
pub struct Windows {
    /// By id.
    pub edits: Vec<Edit>,
    /// By id.
    pub alerts: Vec<Alert>,
    /// The id of each run, oldest first.
    pub runs: Vec<i64>,
}

impl Windows {
    pub(super) async fn gather(database: &mut Connection, main_journal: &Path) -> Result<Self> {
        let edit =
            |(id, document, is_draft): (_, _, i64)| Edit { id, document, is_draft: is_draft == 1 };
        let alert = |(id, topic, life_ms, is_written, began, ended): (_, _, _, i64, _, _)| Alert {
            id,
            topic,
            life_ms,
            is_written: is_written == 1,
            during_ms: (began, ended),
        };
        let journal = main_journal.with_file_name(JOURNAL);
        let runs = if journal.try_exists()? { Journal::read(&journal)? } else { Vec::new() };
        Ok(Self {
            edits: database
                .rows("SELECT * FROM edits ORDER BY id")
                .await?
                .into_iter()
                .map(edit)
                .collect(),
            alerts: database
                .rows("SELECT * FROM alerts ORDER BY id")
                .await?
                .into_iter()
                .map(alert)
                .collect(),
            runs: runs.iter().map(|run| run.id).collect(),
        })
    }
}

/// The line of the journal at which each id first ran.
type FirstRuns = HashMap<i64, usize>;

impl Verdict {
    pub(super) fn check_windows(&mut self, windows: &Windows) {
        let lines = windows.runs.iter().enumerate().rev();
        let mut runs: FirstRuns = lines.map(|(line, &id)| (id, line)).collect();
        self.check_edits(&windows.edits, &mut runs);
        self.check_alerts(&windows.alerts, &mut runs);
        for id in runs.into_keys() {
            self.flag(Violation::NeverCommitted, || format!("edit or alert {id}"));
        }
    }

    fn check_edits(&mut self, edits: &[Edit], runs: &mut FirstRuns) {
        let last: HashMap<_, _> = edits.iter().map(|edit| (edit.document, edit.id)).collect();
        let mut latest_run = HashMap::new();
        for &Edit { id, document, is_draft } in edits {
            let example = || format!("edit {id} of document {document}");
            match runs.remove(&id) {
                None if last[&document] == id => self.flag(Violation::LastDropped, example),
                None => self.superseded += 1,
                Some(_) if is_draft => self.flag(Violation::NotDebounced, example),
                Some(line) => {
                    if latest_run.insert(document, line) > Some(line) {
                        self.flag(Violation::OutOfOrder, example);
                    }
                }
            }
        }
    }

    fn check_alerts(&mut self, alerts: &[Alert], runs: &mut FirstRuns) {
        let mut holders: HashMap<i64, &Alert> = HashMap::new();
        for alert @ &Alert { id, topic, is_written, during_ms: (began, ended), .. } in alerts {
            let example = || format!("alert {id} of topic {topic}, written: {is_written}");
            let life_ends = holders.get(&topic).map(|holder| {
                let (earliest, latest) = holder.during_ms;
                (earliest + holder.life_ms - SLACK_MS, latest + holder.life_ms + SLACK_MS)
            });
            let is_right = match life_ends {
                None => is_written,
                Some((earliest, _)) if is_written => ended >= earliest,
                Some((_, latest)) => began <= latest,
            };
            if !is_right {
                self.flag(Violation::DedupeLife, example);
            }
            if is_written {
                holders.insert(topic, alert);
                if runs.remove(&id).is_none() {
                    self.flag(Violation::NeverRan, example);
                }
            } else {
                self.duplicates += 1;
            }
        }
    }
}
