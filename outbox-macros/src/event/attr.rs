use proc_macro2::Ident;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Attribute, Error, LitStr, Meta, Result, Token, Type};

use crate::name::Name;
use crate::option;
use crate::private::Private;
use crate::value::Value;

const KNOWN: &[&str] =
    &["allow_unhandled", "version", "upgrade_from", "no_upgrade", "schema", "crate"];

/// `#[domain_event("name", …)]` on the type.
pub struct Options {
    pub name: LitStr,
    pub allow_unhandled: bool,
    pub version: u32,
    /// The type of the previous version.
    pub upgrade_from: Option<Type>,
    /// The word that asks for a JSON Schema.
    pub schema: Option<Ident>,
    pub private: Private,
}

impl Options {
    pub fn defaults(name: LitStr) -> Self {
        let private = Private::default();
        Self { name, allow_unhandled: false, version: 1, upgrade_from: None, schema: None, private }
    }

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
        if name.value().contains('*') {
            let message = "an event has one name, such as \"order.placed\": \
                           a pattern goes in `#[on_domain_event]`";
            return Err(Error::new(name.span(), message));
        }
        Name::Event.check(&name)?;
        let mut options = Self::defaults(name);
        let (mut version_key, mut upgrade_key) = (None, None);
        option::each(input, |key| {
            let value = |example| Value { key, input, example };
            match key.to_string().as_str() {
                "allow_unhandled" => options.allow_unhandled = option::flag(input, key)?,
                "version" => {
                    options.version = value("2").count(1_000_000)?;
                    version_key = Some(key.clone());
                }
                "upgrade_from" | "no_upgrade" if upgrade_key.replace(key.clone()).is_some() => {
                    return Err(Error::new(
                        key.span(),
                        "keep either `upgrade_from` or `no_upgrade`",
                    ));
                }
                "upgrade_from" => {
                    options.upgrade_from = Some(value("OrderPlacedV1").parse("a type")?)
                }
                "no_upgrade" => _ = option::flag(input, key)?,
                "schema" => options.schema = option::flag(input, key)?.then(|| key.clone()),
                "crate" => options.private = Private::parse(key, input)?,
                "key" | "tenant" => {
                    let message =
                        format!("the {key} is a field: put `#[domain_event({key})]` on it");
                    return Err(Error::new(key.span(), message));
                }
                _ => return Err(option::unknown(key, KNOWN)),
            }
            Ok(())
        })?;
        match (version_key.filter(|_| options.version > 1), upgrade_key) {
            (Some(key), None) => Err(Error::new(
                key.span(),
                "say how stored events of the previous version are read: add \
                 `upgrade_from = ItsType`, or `no_upgrade` if they deserialize as they are",
            )),
            (None, Some(key)) => {
                Err(Error::new(key.span(), "version 1 has no older one: add `version = 2`"))
            }
            _ => Ok(options),
        }
    }
}

/// What `#[domain_event(…)]` makes of a field. One field may have both roles.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Key,
    Tenant,
}

/// The roles that a field's `#[domain_event(…)]` gives it.
pub fn roles(attribute: &Attribute) -> Result<Vec<Role>> {
    let words = attribute.parse_args_with(Punctuated::<Ident, Token![,]>::parse_terminated);
    let words = words.ok().filter(|words| !words.is_empty()).ok_or_else(|| {
        let message = "on a field, write `#[domain_event(key)]` or `#[domain_event(tenant)]`";
        Error::new_spanned(attribute, message)
    })?;
    let mut roles = Vec::new();
    for word in words {
        let role = match word.to_string().as_str() {
            "key" => Role::Key,
            "tenant" => Role::Tenant,
            _ => return Err(option::unknown(&word, &["key", "tenant"])),
        };
        if roles.contains(&role) {
            return Err(Error::new(word.span(), format!("`{word}` is given twice: remove one")));
        }
        roles.push(role);
    }
    Ok(roles)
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
