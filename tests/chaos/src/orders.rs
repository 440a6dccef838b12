//! The side load of a process. All of an order's events commit together, so its plan alone dictates its end.

use outbox_core::DomainEvent;
use serde::{Deserialize, Serialize};

/// The error of the handler whose death the process is told of.
pub const DECLINED: &str = "the card was declined, as planned";

/// The events of one order, and the effects that they must have.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// Each is a type without its `sale.`, or an amount of `sale.paid`, which finishes at 3 in all.
    pub events: &'static [&'static str],
    /// Whether they have an ordering key. Without one they race.
    pub is_keyed: bool,
    /// How the instance ends.
    pub outcome: &'static str,
    /// Each effect has the amount that was paid before it. Sorted.
    pub effects: &'static [&'static str],
}

/// An order's row in `orders` has the place of its plan here.
pub const PLANS: [Plan; 6] = [
    Plan {
        events: &["placed", "1", "2"],
        is_keyed: true,
        outcome: "paid",
        effects: &["paid 1 after 0", "paid 2 after 1", "reserved"],
    },
    Plan {
        events: &["2", "placed", "1"],
        is_keyed: true,
        outcome: "paid",
        effects: &["paid 1 after 2", "paid 2 after 0", "reserved"],
    },
    Plan {
        events: &["1", "2", "placed", "placed", "3"],
        is_keyed: true,
        outcome: "paid",
        effects: &["paid 1 after 0", "paid 2 after 1", "refunded 3", "reserved"],
    },
    Plan {
        events: &["1", "placed", "1", "placed", "1", "1"],
        is_keyed: false,
        outcome: "paid",
        effects: &["paid 1 after 0", "paid 1 after 1", "paid 1 after 2", "refunded 1", "reserved"],
    },
    Plan {
        events: &["abandoned", "placed"],
        is_keyed: true,
        outcome: "expired",
        effects: &["released", "reserved"],
    },
    Plan {
        events: &["charged", "placed"],
        is_keyed: false,
        outcome: "declined",
        effects: &["released", "reserved"],
    },
];

macro_rules! events {
    ($($event:ident $name:literal,)+) => {$(
        #[doc = concat!("`", $name, "`")]
        #[derive(Debug, Serialize, Deserialize, DomainEvent)]
        #[domain_event($name)]
        pub struct $event {
            /// The instance's id.
            pub order: i64,
            /// For a payment.
            pub amount: i64,
        }
    )+};
}
events! { Placed "sale.placed", Paid "sale.paid", Abandoned "sale.abandoned", Charged "sale.charged", }
