//! A running application on a database of its own.

mod client;
mod process;
mod storage;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;
use tempfile::TempDir;

pub use client::Client;
pub use process::Process;
pub use storage::Storage;

pub const SERVER: &str = env!("CARGO_BIN_EXE_expense-tracker");
pub const WORKER: &str = env!("CARGO_BIN_EXE_expense-worker");

const DEADLINE: Duration = Duration::from_secs(300);

pub struct App {
    pub api: Client,
    // Fields drop in order: the server ends before its database does.
    _server: Process,
    pub storage: Storage,
    folder: TempDir,
}

impl App {
    /// Starts the server and no worker, so events wait until a test runs one.
    pub fn start() -> Self {
        let scratch = std::env::var_os("TEST_SCRATCH").unwrap_or(std::env::temp_dir().into());
        let folder = tempfile::tempdir_in(scratch).unwrap();
        let storage = Storage::create(folder.path());
        let mut serve = command(SERVER);
        serve.args(["serve", "--listen", "127.0.0.1:0", "--database-url", &storage.url]);
        let mut server = Process::spawn(serve.stdout(Stdio::piped()));

        let mut line = String::new();
        BufReader::new(server.take_stdout()).read_line(&mut line).unwrap();
        let Some(address) = line.trim().strip_prefix("listening on ") else {
            panic!("the server did not start: {}", server.log());
        };
        Self { api: Client::new(address), _server: server, storage, folder }
    }

    pub fn worker(&self, arguments: &[&str]) -> Command {
        let mut worker = command(WORKER);
        worker.args(arguments).current_dir(&self.folder).env("DATABASE_URL", &self.storage.url);
        worker
    }

    pub fn run_handlers(&self) {
        Process::spawn(&mut self.worker(&["run", "--until-idle"])).succeed();
        assert!(self.is_idle());
    }

    /// Whether all work is done. Fails if any has died.
    pub fn is_idle(&self) -> bool {
        let Value::Object(status) = self.ask_worker(&["status", "--json"]) else { panic!() };
        let (events, jobs) = (&status["events"], &status["jobs"]);
        assert!(events["dead"] == 0 && jobs["dead"] == 0, "{status:?}");
        events["pending"] == 0 && jobs["open"] == 0
    }

    pub fn ask_worker(&self, arguments: &[&str]) -> Value {
        let output = self.worker(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// The texts of the in-app notifications, sorted.
    pub fn alerts(&self) -> Vec<String> {
        let mut alerts = self.api.column("/notifications", "message");
        alerts.sort();
        alerts
    }

    pub fn mail_folder(&self) -> PathBuf {
        self.folder.path().join("mail")
    }

    /// The bodies of the emails in the folder, without their full stop, sorted.
    pub fn emails(&self) -> Vec<String> {
        let body = |file: fs::DirEntry| {
            let email = fs::read_to_string(file.path()).unwrap();
            email.split_once("\r\n\r\n").unwrap().1.trim_end().trim_end_matches('.').to_owned()
        };
        let files = fs::read_dir(self.mail_folder()).unwrap();
        let mut bodies: Vec<_> = files.map(Result::unwrap).map(body).collect();
        bodies.sort();
        bodies
    }
}

/// A command that the developer's own settings cannot send to another database or mail server.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let settings = ["DATABASE_URL", "REDIS_URL", "SMTP_URL", "RUST_LOG", "MAIL_", "OUTBOX_"];
        if settings.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

pub fn wait_until(what: &str, pause: Duration, mut is_true: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_true() {
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        thread::sleep(pause);
    }
}

#[cfg(feature = "postgres")]
pub fn server_url(variable: &str) -> String {
    env::var(variable).unwrap_or_else(|_| panic!("set {variable}, or run under scripts/test"))
}
