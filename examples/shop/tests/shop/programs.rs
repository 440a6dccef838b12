//! The two binaries.

use std::process::{Command, Output};

pub const SHOP: &str = env!("CARGO_BIN_EXE_shop");
pub const WORKER: &str = env!("CARGO_BIN_EXE_shop-worker");

/// A command that the developer's own settings cannot send to another database.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let settings = ["DATABASE_URL", "REDIS_URL", "RUST_LOG", "SHOP_", "OUTBOX_"];
        if settings.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

/// Runs it, expects this exit code, and returns what it printed.
pub fn printed(command: &mut Command, code: i32) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stdout = String::from_utf8(stdout).unwrap();
    assert_eq!(status.code(), Some(code), "{stdout}{}", String::from_utf8_lossy(&stderr));
    stdout
}
