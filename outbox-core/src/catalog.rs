//! The record that `#[derive(DomainEvent)]` leaves for each type, and its JSON Schema.

use serde_json::{Map, Value};

#[cfg(feature = "schemars")]
type Generator = schemars::SchemaGenerator;
#[cfg(not(feature = "schemars"))]
type Generator = ();

/// One type that derives `DomainEvent`.
#[doc(hidden)]
pub struct EventRecord {
    pub name: &'static str,
    pub version: u32,
    /// Older payloads are read as the type of the previous version.
    pub upgrades: bool,
    pub rust_type: &'static str,
    pub schema: Option<fn(&mut Generator) -> Value>,
}

inventory::collect!(EventRecord);

#[diagnostic::on_unimplemented(
    message = "`{Self}` has no JSON Schema",
    label = "asks for one",
    note = "derive `schemars::JsonSchema`, and turn on the `schemars` feature of domain-outbox-core"
)]
#[doc(hidden)]
pub trait HasSchema {
    fn schema(generator: &mut Generator) -> Value;
}

#[cfg(feature = "schemars")]
#[diagnostic::do_not_recommend]
impl<E: schemars::JsonSchema> HasSchema for E {
    fn schema(generator: &mut Generator) -> Value {
        let mut schema = generator.subschema_for::<E>();
        generator.transforms_mut().for_each(|transform| transform.transform(&mut schema));
        schema.into()
    }
}

/// The event types of a program, with their JSON Schemas.
#[doc(hidden)]
pub struct Described {
    /// By name and version, each with the schema of what it deserializes from.
    pub events: Vec<(&'static EventRecord, Option<Value>)>,
    /// What the schemas refer to, under `#/components/schemas/`.
    pub definitions: Map<String, Value>,
}

/// Every event type linked into this program.
#[doc(hidden)]
pub fn described() -> Described {
    let mut records: Vec<_> = inventory::iter::<EventRecord>().collect();
    records.sort_by_key(|record| (record.name, record.version, record.rust_type));
    #[cfg(feature = "schemars")]
    let generator = &mut schemars::generate::SchemaSettings::draft07()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    #[cfg(not(feature = "schemars"))]
    let generator = &mut ();
    let describe = |record: &'static EventRecord| (record, record.schema.map(|of| of(generator)));
    Described {
        events: records.into_iter().map(describe).collect(),
        #[cfg(feature = "schemars")]
        definitions: generator.take_definitions(true),
        #[cfg(not(feature = "schemars"))]
        definitions: Map::new(),
    }
}
