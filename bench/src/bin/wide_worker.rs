//! The benchmarks' worker with 200 more handlers, all of one event.

use outbox_bench::{Announced, Tally, WIDE_HANDLERS};
use outbox_core::{State, on_domain_event};

macro_rules! handlers {
    ([$($module:ident $tens:literal)+] $functions:tt) => { $(handlers!($module $tens $functions);)+ };
    ($module:ident $tens:literal [$($function:ident $units:literal)+]) => {
        mod $module {
            use super::*;
            $(
                #[on_domain_event("transaction.announced")]
                async fn $function(event: Announced, tally: State<Tally>) {
                    count(&tally, event.n, $tens, $units);
                }
            )+
        }
    };
}

/// Each of an event's jobs has a number of its own.
fn count(tally: &Tally, event: usize, tens: usize, units: usize) {
    tally.count(0, event * WIDE_HANDLERS + tens * 10 + units);
}

handlers!(
    [a 0 b 1 c 2 d 3 e 4 f 5 g 6 h 7 i 8 j 9 k 10 l 11 m 12 n 13 o 14 p 15 q 16 r 17 s 18 t 19]
    [a 0 b 1 c 2 d 3 e 4 f 5 g 6 h 7 i 8 j 9]
);

fn main() -> anyhow::Result<()> {
    outbox_bench::main()
}
