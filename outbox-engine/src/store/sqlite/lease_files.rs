//! Leases that need no write lock.
//!
//! A `tx` handler or the application may hold SQLite's one write lock for longer than a lease. So a
//! worker shows that it lives by touching a file beside the database, and its lease ends only when
//! that file is stale too. Every process is on one machine, so they share a clock.
//! The file holds what keeps the worker from working, if anything does.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use crate::queue::chunk::WorkerId;

/// For in-memory databases, whose workers are all in this process.
static IN_MEMORY: LazyLock<Mutex<HashMap<WorkerId, (Instant, String)>>> =
    LazyLock::new(Mutex::default);

fn path(database: &Path, worker: WorkerId) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(format!("-lease-{worker}"));
    name.into()
}

pub(super) fn touch(database: Option<&Path>, worker: WorkerId, trouble: &str) -> io::Result<()> {
    let Some(database) = database else {
        IN_MEMORY.lock().insert(worker, (Instant::now(), trouble.into()));
        return Ok(());
    };
    let mut file = File::create(path(database, worker))?;
    file.write_all(trouble.as_bytes())?;
    file.set_modified(SystemTime::now())
}

pub(super) fn trouble(database: Option<&Path>, worker: WorkerId) -> io::Result<String> {
    let Some(database) = database else {
        let said = IN_MEMORY.lock().get(&worker).map(|(_, trouble)| trouble.clone());
        return Ok(said.unwrap_or_default());
    };
    match fs::read(path(database, worker)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        bytes => Ok(String::from_utf8_lossy(&bytes?).into_owned()),
    }
}

pub(super) fn is_fresh(
    database: Option<&Path>,
    worker: WorkerId,
    lease: Duration,
) -> io::Result<bool> {
    let Some(database) = database else {
        return Ok(IN_MEMORY.lock().get(&worker).is_some_and(|(at, _)| at.elapsed() < lease));
    };
    match fs::metadata(path(database, worker)).and_then(|file| file.modified()) {
        Ok(touched) => Ok(touched.elapsed().unwrap_or_else(|ahead| ahead.duration()) < lease),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

pub(super) fn remove(database: Option<&Path>, worker: WorkerId) -> io::Result<()> {
    let Some(database) = database else {
        IN_MEMORY.lock().remove(&worker);
        return Ok(());
    };
    match fs::remove_file(path(database, worker)) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}
