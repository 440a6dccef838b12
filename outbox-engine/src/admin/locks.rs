//! `doctor`'s check for transactions that hold up the outbox's statements.

use std::time::Duration;

use super::{Diagnosis, Level, Result};
use crate::store::admin::{LockHolder, PostgresChecks};

/// Workers hold locks all the time, but not for this long.
const LONG_HOLD: Duration = Duration::from_secs(2);
const LOOKS: u32 = 8;

/// Returns whether the outbox's tables can be read, which the other checks need.
pub(super) async fn check_locks(
    postgres: &PostgresChecks<'_>,
    findings: &mut Diagnosis,
) -> Result<bool> {
    let mut holders = postgres.lock_holders().await?;
    for _ in 0..LOOKS {
        if holders.is_empty() {
            break;
        }
        tokio::time::sleep(LONG_HOLD / LOOKS).await;
        let before = std::mem::replace(&mut holders, postgres.lock_holders().await?);
        holders.retain(|holder| before.iter().any(|old| old.transaction == holder.transaction));
    }
    for LockHolder { pid, name, what, has_table, is_busy, .. } in &holders {
        // A statement that is merely slow ends by itself.
        let level = if *is_busy && !has_table { Level::Warning } else { Level::Problem };
        let (holder, remedy) = match pid {
            Some(pid) => (
                format!("process {pid} ({name})"),
                format!("let it finish, or end it: `SELECT pg_terminate_backend({pid})`"),
            ),
            None => (
                "a prepared transaction".into(),
                "find it in pg_prepared_xacts, and `COMMIT PREPARED` or `ROLLBACK PREPARED` it"
                    .into(),
            ),
        };
        findings.add("locks", level, format!("{holder} holds {what}"), remedy);
    }
    findings.otherwise("locks", "none holds up the outbox");
    Ok(!holders.iter().any(|holder| holder.stops_reads))
}
