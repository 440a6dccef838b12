//! BullMQ's limits, and how its jobs are named in the outbox.

use std::time::Duration;

/// Followed by a queue's name, it is the event type of that queue's jobs.
pub const TYPE_PREFIX: &str = "bullmq:";
/// The largest number that BullMQ takes as a priority.
pub const LOWEST_PRIORITY: u32 = (1 << 21) - 1;
/// The longest delay or backoff. BullMQ keeps a due time, multiplied by 4096, in a float.
pub const MAX_WAIT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

const MAX_QUEUE_BYTES: usize = 200;

/// Checks a queue's name. BullMQ forbids `:`, and the worker's flags give `=` and `,` a meaning.
pub fn check_queue(name: &str) -> Result<(), String> {
    let is_stray = |character: char| character.is_control() || ":=,".contains(character);
    if name.is_empty() || name.len() > MAX_QUEUE_BYTES {
        Err(format!("a BullMQ queue's name has 1 to {MAX_QUEUE_BYTES} bytes, not {}", name.len()))
    } else if let Some(stray) = name.chars().find(|&character| is_stray(character)) {
        Err(format!("the BullMQ queue {name:?} has {stray:?} in its name"))
    } else if name.trim() != name {
        Err(format!("the BullMQ queue {name:?} has a space at one end of its name"))
    } else {
        Ok(())
    }
}
