//! Processes: state that lives across events. This has what their code sees, and the record that
//! `#[process]` leaves. The engine finds the instance, and stores it.

pub(crate) mod call;
pub(crate) mod instance_id;
pub(crate) mod record;
pub(crate) mod state;
pub(crate) mod step;

pub use step::Step;

/// The state of a process. Implemented by [`#[process]`](macro@crate::process) only.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a process",
    note = "put `#[process(\"some.name\")]` on the `impl` block that has its steps"
)]
pub trait Process: state::Versioned {
    /// The name that its instances are stored under, and the id of the handler that runs its steps.
    const NAME: &'static str;

    /// The version of its state: 1, unless `#[process]` gives another.
    const VERSION: u32;
}
