//! The grammar that the attributes share: `"event.name", flag, key = value`.

use proc_macro2::Ident;
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Error, LitStr, Result, Token};

/// Parses the event name that opens `#[attribute(…)]`. The caller checks its text.
pub fn event_name(input: ParseStream<'_>, attribute: &str) -> Result<LitStr> {
    input.parse().map_err(|error: Error| {
        let message = format!("the event's name comes first: `#[{attribute}(\"order.placed\")]`");
        Error::new(error.span(), message)
    })
}

/// Parses the key of each remaining option, and leaves what follows the key to `parse_value`.
pub fn each(
    input: ParseStream<'_>,
    mut parse_value: impl FnMut(&Ident) -> Result<()>,
) -> Result<()> {
    let mut seen = Vec::new();
    while !input.is_empty() {
        if input.parse::<Option<Token![,]>>()?.is_none() {
            return Err(input.error("expected `,` between options"));
        }
        if input.is_empty() {
            break;
        }
        let key = Ident::parse_any(input).map_err(|error| {
            Error::new(error.span(), "expected the name of an option, as in `name = value`")
        })?;
        if seen.contains(&key) {
            return Err(Error::new(key.span(), format!("`{key}` is given twice: remove one")));
        }
        parse_value(&key)?;
        seen.push(key);
    }
    Ok(())
}

/// Parses an option that is on by being there.
pub fn flag(input: ParseStream<'_>, key: &Ident) -> Result<bool> {
    if input.is_empty() || input.peek(Token![,]) {
        return Ok(true);
    }
    Err(input.error(format!("`{key}` takes no value: write `{key}` alone, or leave it out")))
}

pub fn unknown(key: &Ident, known: &[&str]) -> Error {
    let written = key.to_string();
    // `crate` is one letter from `rate`, and no help to someone who wrote that.
    let likely =
        known.iter().copied().filter(|&option| option != "crate" || written.starts_with('c'));
    let advice = match nearest(&written, likely) {
        Some(option) => format!("did you mean `{option}`?"),
        None => format!("expected `{}`", known.join("`, `")),
    };
    Error::new(key.span(), format!("unknown option `{key}`: {advice}"))
}

pub fn nearest<'a>(written: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let written = written.to_lowercase();
    known
        .map(|option| (strsim::damerau_levenshtein(&written, &option.to_lowercase()), option))
        .filter(|&(distance, option)| distance <= option.len().div_ceil(3))
        .min()
        .map(|(_, option)| option)
}
