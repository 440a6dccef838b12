//! Spacing out a scan from the start of a queue, which grows costly while an old snapshot is open.

use std::time::Duration;

const REST_PER_WORK: u32 = 50;

#[derive(Default)]
pub(crate) struct ScanPacer {
    last_took: Duration,
    /// Taken for the time on the network, which costs the database nothing.
    quickest: Option<Duration>,
}

impl ScanPacer {
    /// One slow scan may be a hiccup, so it takes two to earn a long rest.
    pub fn rest_after(&mut self, took: Duration) -> Duration {
        let quickest = *self.quickest.insert(self.quickest.unwrap_or(took).min(took));
        let steady = std::mem::replace(&mut self.last_took, took).min(took);
        steady.saturating_sub(quickest) * REST_PER_WORK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_repeated_slowness_earns_a_rest() {
        let mut pace = ScanPacer::default();
        let rests = [20, 20, 90, 20, 80, 100].map(|ms| pace.rest_after(Duration::from_millis(ms)));
        assert_eq!(rests.map(|rest| rest.as_millis()), [0, 0, 0, 0, 0, 3000]);
    }
}
