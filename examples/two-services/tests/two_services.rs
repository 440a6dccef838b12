//! The example's one command.

use std::path::Path;
use std::process::Command;

#[test]
#[ignore = "it needs a NATS server; scripts/test runs it"]
fn each_order_is_invoiced_once_and_in_order() {
    let programs = Path::new(env!("CARGO_BIN_EXE_shopper")).parent().unwrap();
    let mut run = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/run"));
    let output = run.env("PROGRAMS", programs).output().unwrap();

    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{said}{}", String::from_utf8_lossy(&output.stderr));
    for balance in ["makes 500\n", "makes 1700\n", "makes 2000\n", "nats/ORDERS"] {
        assert!(said.contains(balance), "{said}");
    }
}
