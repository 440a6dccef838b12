//! The check, on the schemas that schemars really writes.

#![allow(dead_code, reason = "the types are here for their schemas")]

use std::collections::BTreeMap;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::schema::Comparison;
use super::{Catalog, breaks};

fn schema_of<T: JsonSchema>() -> (Value, super::shapes::Shape) {
    let mut generator = SchemaSettings::draft07().into_generator();
    let mut schema = generator.subschema_for::<T>();
    generator.transforms_mut().for_each(|transform| transform.transform(&mut schema));
    (schema.into(), generator.take_definitions(true))
}

/// Why a stored `Old` would not decode as a `New`; empty if it would.
fn misfit<Old: JsonSchema, New: JsonSchema>() -> String {
    let (old, new) = (schema_of::<Old>(), schema_of::<New>());
    let fit = Comparison::new(&old.1, &new.1).fits(&old.0, &new.0);
    fit.err().map(|misfit| misfit.to_string()).unwrap_or_default()
}

macro_rules! types {
    ($($item:item)+) => { $(#[derive(JsonSchema)] $item)+ };
}

types! {
    struct Order<T> { id: u32, lines: Vec<T> }
    struct Noted { id: u32, note: Option<String>, #[serde(default)] rush: bool }
    struct Priced { id: u32, cents: i64 }
    #[serde(deny_unknown_fields)] struct Strict { id: u32, note: Option<String> }
    struct Tree<T> { value: T, left: Option<Box<Tree<T>>>, others: Vec<Tree<T>> }
    enum Few { Cash, Card(u16) }
    enum More { Cash, Cheque, Card(u32), Wire { iban: String } }
    #[serde(tag = "kind")] enum Tagged<T> { Opened { by: T }, Closed }
    #[serde(tag = "kind")] enum OnlyOpened { Opened { by: u8 } }
    struct Flat<T> { id: u32, #[serde(flatten)] change: Tagged<T> }
}

#[test]
fn a_change_that_stored_payloads_survive_is_accepted() {
    assert_eq!(misfit::<Order<u8>, Noted>(), "");
    assert_eq!(misfit::<Order<u32>, Order<Option<i64>>>(), "");
    assert_eq!(misfit::<Order<i64>, Order<f64>>(), "");
    assert_eq!(misfit::<Tree<u8>, Tree<u64>>(), "");
    assert_eq!(misfit::<Few, More>(), "");
    assert_eq!(misfit::<Flat<u8>, Flat<u16>>(), "");
    assert_eq!(misfit::<(u8, u8), Vec<u16>>(), "");
    assert_eq!(misfit::<BTreeMap<u8, char>, BTreeMap<String, String>>(), "");
    assert_eq!(misfit::<More, Value>(), "");
}

#[test]
fn one_that_they_do_not_is_named_by_its_place() {
    for (found, expected) in [
        (misfit::<Noted, Priced>(), r#"the field "cents" is now required"#),
        (misfit::<Order<u8>, Order<String>>(), "in `lines[]`, integer is no longer accepted"),
        (misfit::<Order<Option<u8>>, Order<u8>>(), "in `lines[]`, null is no longer accepted"),
        (misfit::<Tree<i64>, Tree<u64>>(), "in `left.value`, the range of numbers is narrower"),
        (misfit::<u64, i64>(), "the range of numbers is narrower"),
        (misfit::<f64, i128>(), "number is no longer accepted"),
        (misfit::<Noted, Strict>(), r#"the field "rush" is no longer accepted"#),
        (misfit::<More, Few>(), r#""Cheque" is no longer accepted"#),
        (misfit::<Tagged<u8>, OnlyOpened>(), r#""Closed" is no longer accepted"#),
        (misfit::<Flat<u16>, Flat<u8>>(), "in `by`, the range of numbers is narrower"),
        (misfit::<(u8, u8), (u8, u8, u8)>(), "the length has changed"),
        (
            misfit::<(u8, String), (u8, std::net::IpAddr)>(),
            "in `[1]`, the text must now have a certain form",
        ),
        (
            misfit::<BTreeMap<String, u8>, BTreeMap<u8, u8>>(),
            "in `*`, integer is no longer accepted",
        ),
        (misfit::<Value, String>(), "any value is no longer accepted"),
    ] {
        assert_eq!(found, expected);
    }
}

#[test]
fn a_schema_that_refers_to_itself_or_to_nothing_is_refused() {
    let looping = json!({ "Loop": { "anyOf": [{ "$ref": "#/Loop" }, { "$ref": "#/Loop" }] } });
    let definitions = looping.as_object().unwrap();
    for (name, why) in [("#/Loop", "too intricate"), ("#/Gone", "lacks the schema Gone")] {
        let fit =
            Comparison::new(definitions, definitions).fits(&json!({ "$ref": name }), &json!({}));
        assert!(fit.unwrap_err().to_string().contains(why));
    }
}

/// Each type is its version, whether it upgrades, and its JSON type, if it has a schema.
fn payload_breaks(old: &[(u32, bool, &str)], new: &[(u32, bool, &str)]) -> String {
    let catalog = |types: &[(u32, bool, &str)]| {
        let mut messages = json!({});
        for (version, upgrades, kind) in types {
            messages[version.to_string()] = json!({
                "name": "paid", "x-version": version, "x-upgrades": upgrades, "x-rust-type": format!("V{version}"),
                "payload": (!kind.is_empty()).then(|| json!({ "type": kind })),
            });
        }
        let components = json!({ "messages": messages, "schemas": {} });
        Catalog::read(
            &json!({ "asyncapi": "3.0.0", "operations": {}, "components": components, "x-schedules": [] }),
        )
    };
    let found = breaks(&catalog(old).unwrap(), &catalog(new).unwrap());
    found.iter().map(|found| format!("{}; {}", found.problem, found.remedy)).collect()
}

#[test]
fn a_stored_version_is_checked_against_the_type_that_would_read_it() {
    let first = (1, false, "integer");
    assert_eq!(payload_breaks(&[first], &[first, (2, true, "string"), (3, true, "object")]), "");
    assert_eq!(payload_breaks(&[first], &[(2, false, "number")]), "");
    assert_eq!(payload_breaks(&[(1, false, "")], &[(1, false, "string")]), "");
    for (old, new, expected) in [
        (&[first][..], &[(1, false, "string")][..], "`version = 2, upgrade_from"),
        (&[first], &[(2, false, "string")], "would not decode as V2"),
        (&[first], &[(1, false, "string"), (2, true, "string")], "would not decode as V1"),
        (&[first, (2, true, "string")], &[(2, false, "string")], "keep the type of version 1"),
        (&[(2, false, "integer")], &[first], "went back from version 2 to 1"),
        (&[first], &[(1, false, "")], "V1 has no schema"),
    ] {
        let found = payload_breaks(old, new);
        assert!(found.contains(expected), "{found}");
    }
}
