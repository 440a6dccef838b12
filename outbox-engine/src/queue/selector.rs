//! Which event types a handler takes.

use outbox_core::engine_api::RESERVED_PREFIXES;

/// An exact type, or a pattern: `*`, or whole dotted parts followed by `.*`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Selector(String);

impl Selector {
    pub fn new(name: impl Into<String>) -> Self {
        Self(name.into())
    }

    /// As it was written.
    pub fn name(&self) -> &str {
        &self.0
    }

    /// What every type that a pattern takes starts with. `None` for an exact type.
    pub fn prefix(&self) -> Option<&str> {
        let prefix = self.0.strip_suffix('*')?;
        // A reserved type has a colon, and what follows the colon may be any text.
        (prefix.is_empty() || prefix.ends_with('.') && !prefix.contains(':')).then_some(prefix)
    }

    pub fn matches(&self, event_type: &str) -> bool {
        self.0 == event_type || self.prefix().is_some_and(|prefix| event_type.starts_with(prefix))
    }
}

/// Whether a name that a handler subscribes by is a pattern.
pub fn is_pattern(name: &str) -> bool {
    Selector::new(name).prefix().is_some()
}

/// Whether a handler that subscribes by `name` gets every event of `other`, a type or a pattern.
pub fn covers(name: &str, other: &str) -> bool {
    let is_reserved = RESERVED_PREFIXES.iter().any(|prefix| other.starts_with(prefix));
    name == other || !is_reserved && Selector::new(name).matches(other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_takes_whole_parts_to_any_depth() {
        let types = ["order", "order.placed", "order.item.added", "orders.placed", "a:b.c"];
        let taken = |name| types.map(|event_type| Selector::new(name).matches(event_type));
        assert_eq!(taken("*"), [true; 5]);
        assert_eq!(taken("order.*"), [false, true, true, false, false]);
        assert_eq!(taken("order"), [true, false, false, false, false]);
        assert_eq!(taken("order*"), [false; 5]);
        assert_eq!(taken("a:b.*"), [false; 5]);
    }

    #[test]
    fn a_pattern_covers_narrower_ones_and_no_reserved_type() {
        let others = ["*", "order.*", "order.item.*", "order.placed", "outbox:tick"];
        let covered = |name| others.map(|other| covers(name, other));
        assert_eq!(covered("*"), [true, true, true, true, false]);
        assert_eq!(covered("order.*"), [false, true, true, true, false]);
        assert_eq!(covered("outbox:tick"), [false, false, false, false, true]);
    }
}
