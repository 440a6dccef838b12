//! Makes added jobs safe on BullMQ 5.
//!
//! The client crate has the scripts of version 6, which push to the list `wait` even while the queue
//! is paused. Version 5 keeps a paused queue's jobs in `paused`, and resumes by renaming that over
//! `wait`. The crate cannot add inside a `MULTI`, so a script follows each add: it moves the jobs to
//! `paused`, and puts back any that a resume has dropped in between. A job counts as sent only after
//! that, so a relay that dies between the two steps loses none.

use bullmq::{Job, Queue};

const SCRIPT: &str = include_str!("placement.lua");

pub(crate) async fn secure(queue: &Queue, added: &[Job]) -> bullmq::Result<()> {
    // The others are in sorted sets, which a pause leaves alone.
    let listed: Vec<_> =
        added.iter().filter(|job| job.delay() == 0 && job.priority() == 0).collect();
    if listed.is_empty() {
        return Ok(());
    }
    let keys = queue.keys();
    let names = [
        keys.meta(),
        keys.wait(),
        keys.paused(),
        keys.delayed(),
        keys.prioritized(),
        keys.marker(),
    ];
    let mut script = redis::cmd("EVAL");
    script.arg(SCRIPT).arg(names.len()).arg(&names).arg(keys.key_prefix());
    for job in listed {
        script.arg(job.id()).arg(u8::from(job.opts().lifo == Some(true)));
    }
    queue.connection().cmd(&mut script).await
}
