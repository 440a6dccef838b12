//! Starting the run's programs.

use std::path::Path;
use std::process::{Child, Command};

/// A command with an empty environment: no setting of the caller's may point it at a server that
/// is not the run's.
pub fn command(program: &Path, database_url: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("DATABASE_URL", database_url);
    command
}

/// A process that is killed when this is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        if let Err(error) = self.0.kill().and_then(|()| self.0.wait()) {
            eprintln!("cannot end a process: {error}");
        }
    }
}
