//! Waiting on conditions.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// Tells a hang from a slow machine. Only a failing test waits this long, so it is generous.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
/// A probe may start a process, so a long wait must not probe often.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Probes until there is a value. `what` completes "gave up waiting for …".
pub async fn wait_for<T>(
    what: &str,
    mut probe: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(value) = probe().await.with_context(|| format!("while waiting for {what}"))? {
            return Ok(value);
        }
        let waited = started.elapsed();
        ensure!(waited < PATIENCE, "gave up waiting for {what} after {PATIENCE:?}");
        tokio::time::sleep((waited / 4).clamp(Duration::from_millis(5), LONGEST_PAUSE)).await;
    }
}

/// Probes until the condition holds.
pub async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, async || Ok(holds().await?.then_some(()))).await
}

/// Checks that a condition stays true for a while. Only for a process that gives no sign of having
/// chosen to do nothing: a slow machine can make this pass, though never fail.
pub async fn holds_for(
    duration: Duration,
    what: &str,
    mut holds: impl AsyncFnMut() -> Result<bool>,
) -> Result<()> {
    let started = Instant::now();
    wait_until(&format!("{duration:?} in which {what}"), async || {
        ensure!(holds().await?, "that stopped being so after {:?}", started.elapsed());
        Ok(started.elapsed() >= duration)
    })
    .await
}
