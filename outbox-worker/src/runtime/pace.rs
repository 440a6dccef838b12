use std::time::Duration;

const REST_PER_WORK: u32 = 50;

/// Spaces out a scan from the start of a queue, which grows costly while an old snapshot is open.
#[derive(Default)]
pub(super) struct Pace {
    last_took: Duration,
}

impl Pace {
    /// One slow scan may be a hiccup, so it takes two to earn a long rest.
    pub fn rest_after(&mut self, took: Duration) -> Duration {
        std::mem::replace(&mut self.last_took, took).min(took) * REST_PER_WORK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_repeated_slowness_earns_a_long_rest() {
        let mut pace = Pace::default();
        let rests = [1, 1, 90, 1, 80, 100].map(|ms| pace.rest_after(Duration::from_millis(ms)));
        assert_eq!(rests.map(|rest| rest.as_millis()), [0, 50, 50, 50, 50, 4000]);
    }
}
