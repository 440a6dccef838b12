use proc_macro2::Ident;
use syn::{Attribute, Data, DeriveInput, Error, Fields, Member, Result, Type};

use super::attr::{self, Options};

pub struct Event<'a> {
    pub item: &'a DeriveInput,
    pub options: Options,
    pub shapes: Vec<Shape<'a>>,
}

/// A struct, or one variant of an enum.
pub struct Shape<'a> {
    pub variant: Option<&'a Ident>,
    /// A `#[domain_event]` on the variant itself.
    pub stray_attribute: Option<&'a Attribute>,
    pub keys: Vec<Key<'a>>,
}

/// A field marked `#[domain_event(key)]`.
pub struct Key<'a> {
    pub marker: &'a Attribute,
    pub member: Member,
    pub ty: &'a Type,
}

impl<'a> Event<'a> {
    pub fn read(item: &'a DeriveInput) -> Result<Self> {
        let shapes = match &item.data {
            Data::Struct(data) => vec![Shape::read(None, &[], &data.fields)?],
            Data::Enum(data) => data
                .variants
                .iter()
                .map(|variant| Shape::read(Some(&variant.ident), &variant.attrs, &variant.fields))
                .collect::<Result<_>>()?,
            Data::Union(data) => {
                let message = "a union cannot be an event: use a struct or an enum";
                return Err(Error::new(data.union_token.span, message));
            }
        };
        Ok(Self { item, options: Options::read(&item.ident, &item.attrs)?, shapes })
    }
}

impl<'a> Shape<'a> {
    fn read(
        variant: Option<&'a Ident>,
        attributes: &'a [Attribute],
        fields: &'a Fields,
    ) -> Result<Self> {
        let mut keys = Vec::new();
        for (field, member) in fields.iter().zip(fields.members()) {
            if let Some(marker) = attr::key_marker(&field.attrs)? {
                keys.push(Key { marker, member, ty: &field.ty });
            }
        }
        Ok(Self { variant, stray_attribute: attr::find(attributes)?, keys })
    }
}
