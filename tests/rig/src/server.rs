use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};

const NOBODY: u32 = 65534;
const DEADLINE: Duration = Duration::from_secs(120);

/// A free port below those that the system gives to clients, so it is still free after a restart.
pub fn free_port() -> Result<u16> {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    for _ in 0..10_000 {
        let step = TRIED.fetch_add(1, Ordering::Relaxed);
        let port = u16::try_from(10_000 + (std::process::id() % 50 * 200 + step) % 10_000)?;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return Ok(port);
        }
    }
    bail!("no port is free")
}

/// A command for a program that refuses to run as root, and gets `folder` to itself.
pub fn unprivileged(program: impl AsRef<OsStr>, folder: &Path) -> Result<Command> {
    let mut command = Command::new(program);
    command.current_dir(folder);
    if geteuid().is_root() {
        std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY))?;
        command.uid(NOBODY).gid(NOBODY);
    }
    Ok(command)
}

/// A server's process. Dropping it ends it.
#[derive(Debug)]
pub struct Server {
    child: Child,
    log: PathBuf,
    end_with: Signal,
}

impl Server {
    /// Starts the command and waits until it logs `ready`. `end_with` is sent when it is dropped.
    pub async fn start(
        mut command: Command,
        log: PathBuf,
        ready: &str,
        end_with: Signal,
    ) -> Result<Self> {
        let output = File::create(&log)?;
        let program = command.get_program().to_owned();
        let child = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn();
        let child = child
            .with_context(|| format!("cannot start {program:?}; run this through scripts/test"))?;
        let mut server = Self { child, log, end_with };
        let started = Instant::now();
        while !server.log()?.to_lowercase().contains(ready) {
            let alive = server.child.try_wait()?.is_none() && started.elapsed() < DEADLINE;
            ensure!(alive, "{program:?} did not start:\n{}", server.log()?);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(server)
    }

    /// What it has logged.
    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.log)?).into_owned())
    }

    /// Sends it a signal.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        ensure!(self.child.try_wait()?.is_none(), "the server has ended:\n{}", self.log()?);
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Sends it a signal and waits until it has ended.
    pub async fn end(mut self, signal: Signal) -> Result<()> {
        self.signal(signal)?;
        let started = Instant::now();
        while self.child.try_wait()?.is_none() {
            ensure!(started.elapsed() < DEADLINE, "the server did not end:\n{}", self.log()?);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None))
            && let Err(error) = self.signal(self.end_with).and_then(|()| Ok(self.child.wait()?))
        {
            eprintln!("cannot end a server: {error}");
        }
    }
}
