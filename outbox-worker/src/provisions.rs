use outbox_core::__private::{BoxedMiddleware, States};

/// What the application gives a worker for its handlers.
#[derive(Clone, Default)]
pub(crate) struct Provisions {
    pub states: States,
    /// The outermost first.
    pub middleware: Vec<BoxedMiddleware>,
}
