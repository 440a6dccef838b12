//! What a diagnosis consists of.

use serde::Serialize;

/// How bad a [`Finding`] is. A worse level is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Level {
    /// The check passed.
    Ok,
    /// It deserves a look.
    Warning,
    /// Work is stuck until someone acts.
    Problem,
}

/// One thing that a check found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    check: String,
    level: Level,
    text: String,
    remedy: Option<String>,
}

impl Finding {
    /// The finding of a check of your own, for [`Doctor::findings`](super::Doctor::findings).
    pub fn new(check: impl Into<String>, level: Level, text: impl Into<String>) -> Self {
        Self { check: check.into(), level, text: text.into(), remedy: None }
    }

    /// Adds what to do about it.
    #[must_use]
    pub fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    /// The name of the check, such as `relay` or `queues`.
    pub fn check(&self) -> &str {
        &self.check
    }

    /// How bad it is.
    pub fn level(&self) -> Level {
        self.level
    }

    /// What was found, for people to read.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// What to do about it. Commands are between backticks.
    pub fn remedy(&self) -> Option<&str> {
        self.remedy.as_deref()
    }
}

/// The findings of several checks, in the order in which they ran.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Diagnosis {
    findings: Vec<Finding>,
}

impl Diagnosis {
    /// At least one for each check that ran.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// The level of the worst finding.
    pub fn level(&self) -> Level {
        self.findings.iter().map(Finding::level).max().unwrap_or(Level::Ok)
    }

    /// Whether no work is stuck. There may be warnings.
    pub fn is_healthy(&self) -> bool {
        self.level() < Level::Problem
    }

    pub(super) fn push(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    pub(super) fn add(
        &mut self,
        check: &str,
        level: Level,
        text: String,
        remedy: impl Into<String>,
    ) {
        self.push(Finding::new(check, level, text).with_remedy(remedy));
    }

    /// Says that a check passed, unless it found something.
    pub(super) fn otherwise(&mut self, check: &str, text: impl Into<String>) {
        if self.findings.iter().all(|finding| finding.check != check) {
            self.push(Finding::new(check, Level::Ok, text));
        }
    }
}

impl FromIterator<Finding> for Diagnosis {
    fn from_iter<I: IntoIterator<Item = Finding>>(findings: I) -> Self {
        Self { findings: findings.into_iter().collect() }
    }
}
