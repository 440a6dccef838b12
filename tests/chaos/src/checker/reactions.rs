//! Each job that died has its reaction's effect exactly once, and no other job has one.

use std::collections::BTreeMap;

use super::{Evidence, Kind, Verdict, Violation};

/// Each takes the dead jobs of one handler of `chaos.doomed`.
pub const REACTIONS: [&str; 2] = ["refund", "release"];

impl Verdict {
    /// A dead job that `release` has failed to discard is flagged as `Dead`, with all the others.
    pub(super) fn check_reactions(&mut self, evidence: &Evidence) {
        let mut counts = BTreeMap::<(&str, i64), usize>::new();
        for (reaction, id) in &evidence.reactions {
            *counts.entry((reaction, *id)).or_default() += 1;
        }
        let doomed = evidence.facts.iter().filter(|fact| fact.kind == Kind::Doomed);
        for (reaction, id) in doomed.flat_map(|fact| REACTIONS.map(|name| (name, fact.id))) {
            let effects = counts.remove(&(reaction, id)).unwrap_or(0);
            if effects != 1 {
                self.flag(Violation::ReactionCount, || format!("{effects} {reaction}s of {id}"));
            }
        }
        for (reaction, id) in counts.into_keys() {
            self.flag(Violation::ReactionCount, || {
                format!("{reaction} of {id}, which did not die")
            });
        }
    }
}
