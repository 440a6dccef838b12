//! The benchmarks' worker with an `ordered` handler. It is a program of its own because one such
//! handler changes how the relay works for all.

use outbox_bench::{Queued, Tally};
use outbox_core::{State, on_domain_event};

#[on_domain_event("transaction.queued", ordered)]
async fn in_order(event: Queued, tally: State<Tally>) {
    tally.count(0, event.n);
}

fn main() -> anyhow::Result<()> {
    outbox_bench::main()
}
