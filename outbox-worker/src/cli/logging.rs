//! The subscriber of a program that has none of its own.

use std::io::{IsTerminal, stderr};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use outbox_engine::worker_api::Throttle;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, fmt};

use super::arguments::LogFormat;

/// Comes before the program's `init`, so that a panic hook of its own can call on this one.
pub(super) fn log_panics(format: LogFormat) {
    let (usual_hook, throttle) = (std::panic::take_hook(), Mutex::new(Throttle::default()));
    std::panic::set_hook(Box::new(move |panic| {
        // A handler may panic for each of a million jobs, and their failures are counted anyway.
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        let mut throttle = throttle.lock().unwrap_or_else(PoisonError::into_inner);
        throttle.take_counts(Some(Instant::now()));
        match format {
            _ if !throttle.admits(place, Instant::now()) => {}
            LogFormat::Json => tracing::warn!(%panic, "a thread panicked"),
            LogFormat::Text => usual_hook(panic),
        }
    }));
}

pub(super) fn start(format: LogFormat) {
    let wanted = std::env::var(EnvFilter::DEFAULT_ENV).unwrap_or_default();
    let usual = EnvFilter::builder().with_default_directive(tracing::Level::INFO.into());
    // These clients log each failed try, which the worker reports too, but without flooding the log.
    let clients = ["async_nats", "lapin", "redis::cluster_handling"];
    let unnamed = clients.into_iter().filter(|client| !wanted.contains(client));
    let silenced = unnamed.filter_map(|client| format!("{client}=off").parse().ok());
    let filter = silenced.fold(usual.parse_lossy(&wanted), EnvFilter::add_directive);
    let lines = fmt::layer().with_writer(stderr);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let subscriber = tracing_subscriber::registry().with(filter).with(lines);
    // This fails only if the program has installed a subscriber, and that one stays.
    subscriber.try_init().ok();
}
