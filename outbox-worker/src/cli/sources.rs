//! The sources in `status`.

use super::output::table;
use crate::admin::Status;

/// Empty if there is none.
pub(super) fn overview(status: &Status) -> String {
    if status.sources().is_empty() {
        return String::new();
    }
    let rows = status.sources().iter().map(|source| {
        [
            source.name().to_owned(),
            source.service().to_owned(),
            source.lag().map_or("unknown".into(), |lag| lag.to_string()),
            if source.is_live() { String::new() } else { "no worker".into() },
        ]
    });
    format!("\n\n{}", table(["SOURCE", "SERVICE", "LAG", ""], rows))
}
