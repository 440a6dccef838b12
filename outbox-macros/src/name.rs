//! The names that are stored in the database: of events, handlers, queues, processes and timers.

use syn::{Error, LitStr, Result};

const MAX_BYTES: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Name {
    Event,
    Handler,
    Queue,
    Process,
    Timer,
}

impl Name {
    pub fn check(self, literal: &LitStr) -> Result<()> {
        let Some(flaw) = self.flaw(&literal.value()) else { return Ok(()) };
        let (noun, example) = match self {
            Self::Event => ("event name", "order.placed"),
            Self::Handler => ("handler id", "billing.send_invoice"),
            Self::Queue => ("queue name", "emails"),
            Self::Process => ("process name", "checkout"),
            Self::Timer => ("timer name", "payment"),
        };
        let message = format!(
            "this {noun} {flaw}: write letters, digits, `_` and `-` in parts joined by dots, \
             such as \"{example}\""
        );
        Err(Error::new(literal.span(), message))
    }

    fn flaw(self, name: &str) -> Option<String> {
        if name.is_empty() {
            Some("is empty".into())
        } else if name.len() > MAX_BYTES {
            Some(format!("has {} bytes, over the limit of {MAX_BYTES}", name.len()))
        } else if let Some(stray) = name.chars().find(|&character| !self.allows(character)) {
            Some(format!("contains {stray:?}"))
        } else if name.split('.').any(str::is_empty) {
            Some("has an empty part".into())
        } else {
            None
        }
    }

    fn allows(self, character: char) -> bool {
        // A default id is made of Rust identifiers, and an alias has to be able to spell it.
        let in_identifier = self == Self::Handler && character.is_alphanumeric();
        in_identifier || character.is_ascii_alphanumeric() || matches!(character, '_' | '-' | '.')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_conventions_are_accepted() {
        for name in ["a", "OrderPlaced", "com.acme.order-placed.v2", "3ds_done", &"x".repeat(200)] {
            assert_eq!(Name::Event.flaw(name), None, "{name}");
        }
        assert_eq!(Name::Handler.flaw("shop.größe"), None);
    }

    #[test]
    fn each_flaw_is_named() {
        for (name, flaw) in [
            ("", "is empty"),
            ("a b", "contains ' '"),
            ("a:b", "contains ':'"),
            ("a\0", "contains '\\0'"),
            ("größe", "contains 'ö'"),
            (".a", "has an empty part"),
            ("a.", "has an empty part"),
            ("a..b", "has an empty part"),
            (&"x".repeat(201), "has 201 bytes, over the limit of 200"),
        ] {
            assert_eq!(Name::Event.flaw(name).as_deref(), Some(flaw));
        }
    }
}
