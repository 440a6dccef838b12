//! Checks that the macros cannot make, because they depend on types. Generated code calls them in
//! a constant, so a panic here is a compile error, shown at the caller.

use std::fmt::Display;

use crate::event::EventType;
use crate::handler::argument::Need;

const MAX_ID_BYTES: usize = 200;

/// The type of a field marked `#[domain_event(key)]`.
#[diagnostic::on_unimplemented(
    message = "an event's key is stored as text, and `{Self}` does not implement `Display`",
    label = "cannot be a key",
    note = "mark a field such as a `String`, an integer or a UUID, or implement `Display`"
)]
#[doc(hidden)]
pub trait OrderingKey {
    fn text(&self) -> String;
}

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> OrderingKey for T {
    fn text(&self) -> String {
        self.to_string()
    }
}

/// The type of a field marked `#[domain_event(tenant)]`, or what its `Option` holds.
#[diagnostic::on_unimplemented(
    message = "an event's tenant is stored as text, and `{Self}` does not implement `Display`",
    label = "cannot be a tenant",
    note = "mark a field such as a `String`, an integer, a UUID or an `Option<…>` of one, or implement `Display`"
)]
#[doc(hidden)]
pub trait TenantField {
    fn text(&self) -> String;
}

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> TenantField for T {
    fn text(&self) -> String {
        self.to_string()
    }
}

/// `written` is one of `all` the names in the attribute.
#[doc(hidden)]
#[track_caller]
pub const fn event_name(written: &str, all: &[&str], event_types: &[EventType]) {
    // A derive that failed leaves the name empty, and has reported its own error.
    if has_type(event_types, written) || has_type(event_types, "") {
        return;
    }
    match first_unnamed(all, event_types) {
        Some(name) => fail(&[
            "this handler's event is named \"",
            name,
            "\": write that, or take another event",
        ]),
        None => fail(&[
            "the handler takes no such event: remove the name, or take an `EventSet` with it",
        ]),
    }
}

#[doc(hidden)]
#[track_caller]
pub const fn every_event_named(all: &[&str], event_types: &[EventType]) {
    if let (Some(name), false) = (first_unnamed(all, event_types), has_type(event_types, "")) {
        fail(&["this handler also takes \"", name, "\": add that name after this one"]);
    }
}

#[doc(hidden)]
#[track_caller]
pub const fn raw_for_pattern(is_raw: bool) {
    assert!(is_raw, "a pattern matches events of any type: take `RawEvent`, or name each event");
}

#[doc(hidden)]
#[track_caller]
pub const fn new_in_set(event_type: EventType, earlier: &[EventType]) {
    if !event_type.name.is_empty() && has_type(earlier, event_type.name) {
        fail(&["an earlier variant holds \"", event_type.name, "\" too: remove one of them"]);
    }
}

#[doc(hidden)]
#[track_caller]
pub const fn previous_version(older: EventType, name: &str, version: u32) {
    if older.name.is_empty() {
        return;
    }
    if !equal(older.name, name) {
        fail(&["an older version has the same name: give this type the name \"", name, "\""]);
    }
    assert!(
        older.version + 1 == version,
        "name the type whose `version` is one less than this one's"
    );
}

#[doc(hidden)]
#[track_caller]
pub const fn batch_option(is_batch: bool) {
    assert!(is_batch, "this option is for batch handlers: take `Vec<Event>`, or remove it");
}

#[doc(hidden)]
#[track_caller]
pub const fn death_for_each_event(need: Need, takes_batch: bool) {
    if let Need::Death { is_batch } = need {
        assert!(is_batch || !takes_batch, "a batch has a death for each event: take `Vec<Death>`");
        assert!(takes_batch || !is_batch, "one event has one death: take `Death`");
    }
}

#[doc(hidden)]
#[track_caller]
pub const fn one_transaction(need: Need, has_transaction: &mut bool) {
    if let Need::Transaction(_) = need {
        assert!(!*has_transaction, "a handler has one transaction: remove this argument");
        *has_transaction = true;
    }
}

#[doc(hidden)]
#[track_caller]
pub const fn step_event(written: &str, event_type: EventType) {
    if !event_type.name.is_empty() && !equal(written, event_type.name) {
        fail(&[
            "this step's event is named \"",
            event_type.name,
            "\": write that, or take another event",
        ]);
    }
}

/// `earlier` are the step's arguments before this one.
#[doc(hidden)]
#[track_caller]
pub const fn step_argument(need: Need, mut earlier: &[Need], has_death: bool) {
    assert!(
        has_death || !matches!(need, Need::Death { .. }),
        "only an `on_dead` step has a `Death`: remove this argument"
    );
    while let [other, others @ ..] = earlier {
        match (need, other) {
            (Need::Step, Need::Step) => panic!("a step has one `Step`: remove this argument"),
            (Need::Transaction(_), Need::Transaction(_)) => {
                panic!("a step has one transaction: remove this argument")
            }
            _ => earlier = others,
        }
    }
}

#[doc(hidden)]
#[track_caller]
pub const fn default_id(path: &str) {
    let (mut rest, mut length) = (path.as_bytes(), 0);
    loop {
        rest = match rest {
            [b'r', b'#', others @ ..] => {
                rest = others;
                continue;
            }
            [b':', b':', others @ ..] | [_, others @ ..] => others,
            [] => break,
        };
        length += 1;
    }
    assert!(length <= MAX_ID_BYTES, "this handler's path is over 200 bytes: give it an `id`");
}

const fn has_type(mut event_types: &[EventType], name: &str) -> bool {
    while let [first, others @ ..] = event_types {
        if equal(first.name, name) {
            return true;
        }
        event_types = others;
    }
    false
}

const fn first_unnamed(names: &[&str], mut event_types: &[EventType]) -> Option<&'static str> {
    while let [first, others @ ..] = event_types {
        let mut place = 0;
        while place < names.len() && !equal(names[place], first.name) {
            place += 1;
        }
        if place == names.len() {
            return Some(first.name);
        }
        event_types = others;
    }
    None
}

const fn equal(left: &str, right: &str) -> bool {
    let (mut left, mut right) = (left.as_bytes(), right.as_bytes());
    while let ([a, left_rest @ ..], [b, right_rest @ ..]) = (left, right) {
        if *a != *b {
            return false;
        }
        (left, right) = (left_rest, right_rest);
    }
    left.is_empty() && right.is_empty()
}

/// A panic in a constant can print one string and no more, so the parts are joined first.
#[track_caller]
const fn fail(mut parts: &[&str]) -> ! {
    let mut buffer = [0; 512];
    let mut length = 0;
    while let [part, others @ ..] = parts {
        let (_, free) = buffer.split_at_mut(length);
        free.split_at_mut(part.len()).0.copy_from_slice(part.as_bytes());
        length += part.len();
        parts = others;
    }
    match str::from_utf8(buffer.split_at(length).0) {
        Ok(message) => panic!("{}", message),
        Err(_) => unreachable!(),
    }
}
