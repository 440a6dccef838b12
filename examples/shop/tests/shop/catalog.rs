//! Stops a release that would strand the checkouts or jobs of the one that wrote `catalog.json`.

use crate::programs::{WORKER, command, printed};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/catalog.json");

#[test]
fn this_release_can_take_over_from_the_committed_catalog() {
    let verdict = printed(command(WORKER).args(["catalog", "check", FILE]), 0);
    // The next release is checked against this file, so it has to tell of this one.
    assert_eq!(verdict.trim(), format!("compatible with {FILE}"));
}
