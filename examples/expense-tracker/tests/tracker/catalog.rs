//! Stops a release that would strand the jobs or events of the one that wrote `catalog.json`.

use crate::support::{WORKER, command};

#[test]
fn this_release_can_take_over_from_the_committed_catalog() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/catalog.json");
    let output = command(WORKER).args(["catalog", "check", file]).output().unwrap();
    let verdict = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{verdict}{}", String::from_utf8_lossy(&output.stderr));
    // The next release is checked against this file, so it has to tell of this one.
    assert_eq!(verdict.trim(), format!("compatible with {file}"));
}
