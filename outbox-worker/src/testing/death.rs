use outbox_core::Death;
use outbox_core::engine_api::new_death;

/// Makes a [`Death`], for calling an `on_dead` handler as the plain function that it is.
///
/// ```
/// let death = outbox_worker::testing::DeathBuilder::new("the card was declined").attempts(5).build();
/// assert_eq!((death.error(), death.attempts()), ("the card was declined", 5));
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct DeathBuilder {
    error: String,
    attempts: u32,
}

impl DeathBuilder {
    /// A job whose only attempt failed with this error.
    pub fn new(error: impl Into<String>) -> Self {
        Self { error: error.into(), attempts: 1 }
    }

    /// Sets [`Death::attempts`].
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// Makes the death.
    pub fn build(self) -> Death {
        new_death(self.error, self.attempts)
    }
}
