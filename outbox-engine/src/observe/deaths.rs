//! Telling people that jobs are dead: in the log, the metrics and Sentry.

/// Called once for each death, when the database has it.
pub(crate) fn announce_death(handler: &str, event_id: &str, job_id: &str, error: &str) {
    tracing::error!(handler, event_id, job_id, ?error, "job is dead");
    #[cfg(feature = "metrics")]
    super::metrics::deaths(handler).increment(1);
    #[cfg(feature = "sentry")]
    report_to_sentry(
        format!("a job of {handler} is dead: {error}"),
        ["outbox.dead", handler, &crate::store::cause_of(error)],
        &[("handler", handler), ("event_id", event_id), ("job_id", job_id)],
    );
}

/// Called once for a handler, and not for each of its jobs.
pub(crate) fn announce_missing(handler: &str) {
    const MISSING: &str = "a handler is missing, so its jobs go dead: deploy it again, give its \
                           successor an alias, or run `handlers retire`";
    tracing::error!(handler, "{MISSING}");
    #[cfg(feature = "sentry")]
    report_to_sentry(MISSING.into(), ["outbox.missing", handler, ""], &[("handler", handler)]);
}

/// Reports that share an `issue` are grouped.
#[cfg(feature = "sentry")]
fn report_to_sentry(message: String, issue: [&str; 3], tags: &[(&str, &str)]) {
    sentry_core::capture_event(sentry_core::protocol::Event {
        message: Some(message),
        fingerprint: issue.iter().map(|&part| part.to_owned().into()).collect(),
        tags: tags.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        ..Default::default()
    });
}
