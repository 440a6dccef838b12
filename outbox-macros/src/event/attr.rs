use proc_macro2::Ident;
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Error, LitStr, Meta, Result};

use crate::option;

/// `#[domain_event("name", …)]` on the type.
pub struct Options {
    pub name: LitStr,
    pub allow_unhandled: bool,
}

impl Options {
    pub fn read(type_name: &Ident, attributes: &[Attribute]) -> Result<Self> {
        match find(attributes)? {
            Some(attribute) if has_arguments(attribute) => attribute.parse_args(),
            Some(attribute) => {
                Err(Error::new_spanned(attribute, "write `#[domain_event(\"order.placed\")]`"))
            }
            None => Err(Error::new(
                type_name.span(),
                "this event needs a name: add `#[domain_event(\"order.placed\")]` below the derive",
            )),
        }
    }
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let name = option::event_name(input, "domain_event")?;
        let mut allow_unhandled = false;
        option::each(input, |key| {
            allow_unhandled = match key.to_string().as_str() {
                "allow_unhandled" => option::flag(input, key)?,
                "key" => {
                    let message = "the key is a field: put `#[domain_event(key)]` on it";
                    return Err(Error::new(key.span(), message));
                }
                _ => return Err(option::unknown(key, &["allow_unhandled"])),
            };
            Ok(())
        })?;
        Ok(Self { name, allow_unhandled })
    }
}

/// The `#[domain_event(key)]` among a field's attributes.
pub fn key_marker(attributes: &[Attribute]) -> Result<Option<&Attribute>> {
    let Some(attribute) = find(attributes)? else { return Ok(None) };
    match attribute.parse_args::<Ident>() {
        Ok(word) if word == "key" => Ok(Some(attribute)),
        Ok(word) => Err(option::unknown(&word, &["key"])),
        Err(_) => Err(Error::new_spanned(attribute, "on a field, write `#[domain_event(key)]`")),
    }
}

/// The one `#[domain_event]` among these attributes.
pub fn find(attributes: &[Attribute]) -> Result<Option<&Attribute>> {
    let mut ours = attributes.iter().filter(|attribute| attribute.path().is_ident("domain_event"));
    match (ours.next(), ours.next()) {
        (_, Some(second)) => {
            Err(Error::new_spanned(second, "`#[domain_event]` is given twice: keep one"))
        }
        (first, None) => Ok(first),
    }
}

fn has_arguments(attribute: &Attribute) -> bool {
    matches!(&attribute.meta, Meta::List(list) if !list.tokens.is_empty())
}
