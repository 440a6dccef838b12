//! `tenant-worker` includes this file, as linking the library would give it the other handlers too.

use serde::{Deserialize, Serialize};

/// What an event asks of `tenant-worker`.
#[derive(Serialize, Deserialize)]
pub enum Work {
    /// Print this number and the time.
    Probe(usize),
    /// Take a few milliseconds. The text gives the payload its usual size.
    Brief(String),
    Hang,
}
