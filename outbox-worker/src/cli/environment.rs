//! An empty variable, as a deployment's template leaves one, counts as unset.

use clap::{Arg, Command};

/// An empty token is a secret that failed to arrive. It is refused, where unset would mean open.
const KEPT_WHEN_EMPTY: &str = "OUTBOX_TOKEN";

/// Stops this command and its subcommands from reading the variables that hold only white space.
pub(super) fn ignore_empty_variables(mut command: Command) -> Command {
    for subcommand in command.get_subcommands_mut() {
        *subcommand = ignore_empty_variables(std::mem::take(subcommand));
    }
    command.mut_args(|argument| if reads_empty(&argument) { argument.env(None) } else { argument })
}

/// A flag's value without the space around it, unless that is all.
#[cfg(any(feature = "bullmq", feature = "__brokers"))]
pub(super) fn given(value: Option<&str>) -> Option<&str> {
    value.map(str::trim).filter(|value| !value.is_empty())
}

fn reads_empty(argument: &Arg) -> bool {
    let name = argument.get_env().filter(|name| *name != KEPT_WHEN_EMPTY);
    name.and_then(|name| std::env::var(name).ok()).is_some_and(|value| value.trim().is_empty())
}
