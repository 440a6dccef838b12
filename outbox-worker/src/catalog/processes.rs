//! Processes in the catalog, and what a deploy would strand of their instances.

use outbox_core::engine_api::{Handler, StepKind, StepRecord};
use serde::{Deserialize, Serialize};

use super::check::Break;

#[derive(Deserialize, Serialize)]
pub(super) struct Process {
    pub name: String,
    /// Of its state.
    version: u32,
    /// The oldest that it reads.
    oldest_version: u32,
    pub steps: Vec<Step>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Step {
    /// Its attribute.
    pub kind: String,
    pub method: String,
    /// The type of its event, or the name of its timer.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub trigger: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_dead: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<String>,
}

impl Process {
    /// For a process's own handler, and not for its reactions.
    pub fn of(handler: &Handler) -> Option<Self> {
        let process = handler.process.filter(|_| handler.reaction.is_none())?;
        Some(Self {
            name: process.name.into(),
            version: process.version,
            oldest_version: process.oldest_version,
            steps: process.steps.iter().map(Step::of).collect(),
        })
    }

    pub fn breaks(&self, successors: &[Self]) -> Vec<Break> {
        let Self { name, version, oldest_version, .. } = self;
        let until_done =
            format!("until `process list {name} --status open` lists none that needs it");
        let Some(new) = successors.iter().find(|new| new.name == *name) else {
            let problem = format!("process {name} is gone, so its open instances would never end");
            return vec![Break {
                problem,
                remedy: format!("keep it under that name {until_done}"),
            }];
        };
        let is_dropped =
            |step: &&Step| !new.steps.iter().any(|other| other.attribute() == step.attribute());
        let dropped = self.steps.iter().filter(is_dropped).map(|step| {
            let (needed_by, until) = match step.kind == StepKind::Late.attribute() {
                true => ("instances that have ended", "for as long as its event can come late"),
                false => ("open instances", until_done.as_str()),
            };
            let step = step.attribute();
            Break {
                problem: format!(
                    "process {name} has lost its step {step}, which {needed_by} may need"
                ),
                remedy: format!("keep the step {until}"),
            }
        });
        let mut breaks = Vec::from_iter(dropped);
        if new.version < *version {
            breaks.push(Break {
                problem: format!(
                    "the state of {name} went back from version {version} to {}, so its instances would wait for ever",
                    new.version
                ),
                remedy: format!("keep version {version}, or go on to a higher one"),
            });
        } else if new.oldest_version > *oldest_version {
            breaks.push(Break {
                problem: format!("process {name} no longer reads state of version {oldest_version}, which instances may have"),
                remedy: "keep the type of each older version, oldest first, in `upgrade_from = [..]`".into(),
            });
        }
        breaks
    }
}

impl Step {
    fn of(step: &StepRecord) -> Self {
        Self {
            kind: step.kind.attribute().into(),
            method: step.method.into(),
            trigger: step.trigger.into(),
            on_dead: if let StepKind::Dead(target) = step.kind {
                Some(target.into())
            } else {
                None
            },
            by: step.by.map(|by| by.field.into()),
        }
    }

    /// What tells it from the other steps. Its method may be renamed.
    fn attribute(&self) -> String {
        match (&self.on_dead, &*self.trigger) {
            (Some(target), event) => format!("`on_dead({target:?})` for {event}"),
            (None, "") => format!("`{}`", self.kind),
            (None, trigger) => format!("`{}({trigger:?})`", self.kind),
        }
    }
}
