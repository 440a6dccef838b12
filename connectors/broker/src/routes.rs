//! Which events go where, and which places are read.

use std::collections::{BTreeMap, BTreeSet};

const MAX_ROUTES: usize = 1000;
/// It leaves room in a source's name for the broker's.
const MAX_NAME_BYTES: usize = 190;

/// A Kafka topic, a NATS stream or a RabbitMQ queue to receive from. A `&str` converts into one.
///
/// ```
/// # use outbox_broker as outbox_worker;
/// let payments = outbox_worker::Inbound::new("payments").plain_json("payment.settled");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "it does nothing until a broker's `receive` has it"]
pub struct Inbound {
    pub(crate) name: String,
    pub(crate) plain_type: Option<String>,
    pub(crate) trusts_tenant: bool,
}

impl Inbound {
    /// Reads the CloudEvents there, and trusts no tenant.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), plain_type: None, trusts_tenant: false }
    }

    /// Also reads JSON that is no CloudEvent, as events of this type.
    pub fn plain_json(self, event_type: impl Into<String>) -> Self {
        Self { plain_type: Some(event_type.into()), ..self }
    }

    /// Whether an event gets the tenant that its message names. By default it gets none, and the name
    /// is kept in the header `claimed_tenant`.
    pub fn trust_tenant(self, trusts_tenant: bool) -> Self {
        Self { trusts_tenant, ..self }
    }

    /// The topic, stream or queue.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its plain JSON, if it reads that.
    pub fn plain_type(&self) -> Option<&str> {
        self.plain_type.as_deref()
    }
}

impl From<&str> for Inbound {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for Inbound {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

/// One broker's routes.
#[derive(Clone, Debug, Default)]
pub struct Routes {
    /// Each destination's types and patterns. They share one sink, and so one order.
    pub outbound: BTreeMap<String, BTreeSet<String>>,
    /// Each place once, unless it was given two types.
    pub inbound: Vec<Inbound>,
}

impl Routes {
    /// Adds a type or a pattern to a destination's.
    pub fn send(&mut self, pattern: String, destination: String) {
        self.outbound.entry(destination).or_default().insert(pattern);
    }

    /// Adds a place, or adds to what is known of it.
    pub fn receive(&mut self, new: Inbound) {
        let agrees = |known: &&mut Inbound| {
            let types = known.plain_type.as_ref().zip(new.plain_type.as_ref());
            known.name == new.name && types.is_none_or(|(known, new)| known == new)
        };
        match self.inbound.iter_mut().find(agrees) {
            Some(known) => {
                known.trusts_tenant |= new.trusts_tenant;
                known.plain_type = known.plain_type.take().or(new.plain_type);
            }
            None => self.inbound.push(new),
        }
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.outbound.is_empty() && self.inbound.is_empty()
    }

    /// Checks what is the same for every broker. The worker checks the patterns.
    pub(crate) fn check(&self) -> Result<(), String> {
        let routes = self.outbound.values().map(BTreeSet::len).sum::<usize>() + self.inbound.len();
        if !(1..=MAX_ROUTES).contains(&routes) {
            return Err(format!("it takes 1 to {MAX_ROUTES} routes, not {routes}"));
        }
        let plain_types = || self.inbound.iter().filter_map(Inbound::plain_type);
        let patterns = || self.outbound.values().flatten().map(String::as_str);
        let places = self.outbound.keys().map(String::as_str);
        let places = places.chain(self.inbound.iter().map(Inbound::name));
        // Errors quote these words, and a URL may hold a password.
        if places.chain(patterns()).chain(plain_types()).any(|word| word.contains("://")) {
            return Err("a route has a URL in it, where a name belongs".into());
        }
        if let Some(pattern) = patterns().find(|pattern| !is_word(pattern)) {
            return Err(format!("{pattern:?} is no event type or pattern, such as order.*"));
        }
        if let Some(name) = plain_types().find(|name| !is_word(name) || name.contains('*')) {
            return Err(format!("{name:?} is no event type, such as payment.settled"));
        }
        for (place, inbound) in self.inbound.iter().enumerate() {
            if self.inbound[..place].iter().any(|earlier| earlier.name == inbound.name) {
                return Err(format!("{:?} is given two types for its plain JSON", inbound.name));
            }
        }
        Ok(())
    }
}

/// Other languages name their types as they like, so this refuses only what is surely a slip.
fn is_word(text: &str) -> bool {
    let is_stray = |character: char| is_unseen(character) || "=,:\"'“”‘’".contains(character);
    (1..=512).contains(&text.len()) && !text.contains(is_stray)
}

fn is_unseen(character: char) -> bool {
    character.is_control() || character.is_whitespace() || "\u{200b}\u{feff}".contains(character)
}

/// Checks the name of a `noun`, such as "topic", whose characters must all be `allowed`.
pub fn check_name(noun: &str, name: &str, allowed: impl Fn(char) -> bool) -> Result<(), String> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Err(format!(
            "the name of each {noun} has 1 to {MAX_NAME_BYTES} bytes, not {}",
            name.len()
        ));
    }
    let is_stray = |&character: &char| {
        is_unseen(character) || "=,\"“”".contains(character) || !allowed(character)
    };
    match name.chars().find(is_stray) {
        Some(stray) => Err(format!("the {noun} {name:?} has {stray:?} in its name")),
        None => Ok(()),
    }
}
