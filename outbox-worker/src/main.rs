//! `outbox-worker`: a relay with no handlers of its own, and the commands to operate an outbox.

fn main() -> std::process::ExitCode {
    outbox_worker::__private::relay_main()
}
