//! The benchmarks, and the worker that most of them time.

fn main() -> anyhow::Result<()> {
    outbox_bench::main()
}
