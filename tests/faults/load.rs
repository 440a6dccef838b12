//! Traffic whose fate can be checked: nothing lost, no attempt spent, each `tx` effect once.

use std::collections::BTreeSet;

use outbox_core::publish;
use outbox_tests::Setup;

use crate::support::*;

const PACE: Duration = Duration::from_millis(100);
/// Traffic waits when this far ahead of the workers, so that a slow machine is not buried.
const MAX_AHEAD: usize = 6;

/// Each label is one event for `once`, which dies if an attempt is spent, and one for `tx`, which
/// writes "LABEL #ATTEMPT" to the ledger and publishes that for `basic`.
pub struct Load<'a> {
    outbox: &'a Outbox,
    labels: Vec<String>,
}

pub async fn create_ledger(outbox: &Outbox) -> Result<()> {
    Ok(outbox.database().execute("CREATE TABLE ledger (entry text NOT NULL)").await?)
}

pub async fn ledger(outbox: &Outbox) -> Result<Vec<String>> {
    outbox.database().texts("SELECT entry FROM ledger ORDER BY entry").await
}

impl<'a> Load<'a> {
    pub async fn new(outbox: &'a Outbox) -> Result<Self> {
        create_ledger(outbox).await?;
        Ok(Self { outbox, labels: Vec::new() })
    }

    /// Publishes this many labels, each in a transaction of its own, whose handlers take the steps.
    pub async fn publish(&mut self, count: usize, steps: &[Step]) -> Result<()> {
        for _ in 0..count {
            let label = label(self.labels.len());
            let script = steps.iter().cloned().fold(Script::new(&label), Script::then);
            let mut tx = self.outbox.database().begin().await?;
            publish(tx.open(), &Once(script.clone())).await?;
            if self.outbox.database().pick(true, false) {
                publish(tx.open(), &PostgresTx(script)).await?;
            } else {
                publish(tx.open(), &SqliteTx(script)).await?;
            }
            tx.commit().await?;
            self.labels.push(label);
        }
        Ok(())
    }

    /// Keeps publishing until the fault is over.
    pub async fn during<T>(&mut self, fault: impl Future<Output = Result<T>>) -> Result<T> {
        let steps = [Step::Work(PACE)];
        let step = async || {
            let ahead = self.labels.len().saturating_sub(self.done("basic")?.len());
            // A relay hands a trickle straight to its own worker. A limited handler's jobs are always offered.
            if ahead < MAX_AHEAD && self.outbox.setup() == Setup::Redis {
                self.outbox.publish(Limited(Script::new("offered"))).await?;
            }
            self.publish(usize::from(ahead < MAX_AHEAD), &steps).await
        };
        alongside(fault, step).await
    }

    fn done(&self, handler: &str) -> Result<Vec<String>> {
        let mut labels = self.outbox.journal().successes(handler)?;
        labels.dedup();
        Ok(labels)
    }

    /// Waits until every job so far is done, on its first attempt, and took effect once.
    pub async fn all_done(&self) -> Result<()> {
        let (outbox, journal) = (self.outbox, self.outbox.journal());
        // The journal is much cheaper to poll than the status.
        let all_ran = async || Ok(self.done("basic")?.len() >= self.labels.len());
        wait_until("every transaction's event to be handled", all_ran).await?;
        assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
        let effects: Vec<_> = self.labels.iter().map(|label| format!("{label} #1")).collect();
        assert_eq!(self.done("once")?, self.labels);
        assert_eq!(ledger(outbox).await?, effects);
        assert_eq!(self.done("basic")?, effects);

        let published: BTreeSet<_> =
            journal.runs("basic")?.into_iter().map(|run| run.event_id).collect();
        assert_eq!(published.len(), effects.len(), "a transaction's event was published twice");
        for handler in ["once", "tx", "basic"] {
            assert!(journal.attempts(handler)?.iter().all(|&attempt| attempt == 1), "{handler}");
        }
        Ok(())
    }

    /// The same, after a fault that is no excuse for starting any job twice.
    pub async fn all_done_without_repeats(&self) -> Result<()> {
        self.all_done().await?;
        for handler in ["once", "tx", "basic"] {
            let runs = self.outbox.journal().runs(handler)?.len();
            assert_eq!(runs, self.labels.len(), "runs of {handler}");
        }
        Ok(())
    }
}

/// Repeats `step` at a steady pace until `work` ends. No step is cut short.
pub async fn alongside<T>(
    work: impl Future<Output = Result<T>>,
    mut step: impl AsyncFnMut() -> Result<()>,
) -> Result<T> {
    let ended = std::cell::Cell::new(false);
    let work = async { work.await.inspect(|_| ended.set(true)) };
    let steps = async {
        while !ended.get() {
            step().await?;
            tokio::time::sleep(PACE).await;
        }
        Ok(())
    };
    Ok(tokio::try_join!(work, steps)?.0)
}
