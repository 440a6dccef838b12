//! Runs the program as a user would.

use std::process::Command;

#[test]
fn each_run_handles_its_own_event_once() {
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let output =
            Command::new(env!("CARGO_BIN_EXE_minimal")).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(String::from_utf8_lossy(&output.stdout), "Welcome, Ferris!\n");
    }
}
