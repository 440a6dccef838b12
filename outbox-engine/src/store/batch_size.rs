//! How much one statement takes on, under a timeout that is the user's to choose.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::error::{Result, StoreError};

/// Shrinks when a batch may have failed for its size, and grows back while there is time to spare.
pub(crate) struct BatchSize {
    max: usize,
    state: Mutex<State>,
}

struct State {
    size: usize,
    /// How long the last batch that was too large had run.
    failed_after: Duration,
}

impl BatchSize {
    pub fn new(max: usize) -> Self {
        Self { max, state: Mutex::new(State { size: max, failed_after: Duration::MAX }) }
    }

    pub fn get(&self) -> usize {
        self.state.lock().size
    }

    /// Awaits a batch of the current size, and adjusts the size by how that went.
    pub async fn adjust<T>(&self, batch: impl Future<Output = Result<T>>) -> Result<T> {
        let started = Instant::now();
        let result = batch.await;
        match &result {
            Ok(_) => self.note_success(started.elapsed()),
            Err(error) => self.note_failure(error, started.elapsed()),
        }
        result
    }

    pub(super) fn note_failure(&self, error: &StoreError, took: Duration) {
        if error.may_be_too_large() {
            self.note_too_large(took);
        }
    }

    pub(super) fn note_success(&self, took: Duration) {
        let state = &mut *self.state.lock();
        if took < state.failed_after / 4 {
            state.size = (state.size * 2).min(self.max);
        }
    }

    fn note_too_large(&self, took: Duration) {
        let state = &mut *self.state.lock();
        *state = State { size: state.size.div_ceil(4), failed_after: took };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes of eight batches whose rows each take `row_ms`, under a timeout of a second.
    fn sizes(batch: &BatchSize, row_ms: usize) -> [usize; 8] {
        [(); 8].map(|()| {
            let size = batch.get();
            match Duration::from_millis((size * row_ms) as u64) {
                took if took.as_secs() == 0 => batch.note_success(took),
                _ => batch.note_too_large(Duration::from_secs(1)),
            }
            size
        })
    }

    #[test]
    fn it_shrinks_until_it_fits_stays_there_and_grows_when_it_can() {
        let batch = BatchSize::new(1000);
        assert_eq!(sizes(&batch, 30), [1000, 250, 63, 16, 16, 16, 16, 16]);
        assert_eq!(sizes(&batch, 5000), [16, 4, 1, 1, 1, 1, 1, 1]);
        sizes(&batch, 0);
        assert_eq!(sizes(&batch, 0), [256, 512, 1000, 1000, 1000, 1000, 1000, 1000]);
    }
}
