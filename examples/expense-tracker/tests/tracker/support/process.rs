use std::process::{Child, ChildStdout, Command, ExitStatus};
use std::time::Duration;
use std::{fs, thread};

use tempfile::NamedTempFile;

/// A child process that is killed when dropped, and shows its log if the test failed.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        Self { child: command.stderr(log.reopen().unwrap()).spawn().unwrap(), log }
    }

    pub fn take_stdout(&mut self) -> ChildStdout {
        self.child.stdout.take().unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn succeed(mut self) {
        assert!(self.wait().success());
    }

    /// Returns the one line that it failed with.
    pub fn fail(mut self) -> String {
        assert_eq!(self.wait().code(), Some(1));
        assert_eq!(self.log().lines().count(), 1);
        self.log()
    }

    fn wait(&mut self) -> ExitStatus {
        super::wait_until("the process ends", Duration::from_millis(10), || !self.is_running());
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Err(error) = self.child.kill().and_then(|()| self.child.wait()) {
            eprintln!("cannot end process {}: {error}", self.child.id());
        }
        if thread::panicking() {
            eprintln!("log of process {}:\n{}", self.child.id(), self.log());
        }
    }
}
