//! The event names and patterns that open `#[on_domain_event(…)]`.

use syn::parse::ParseStream;
use syn::{Error, LitStr, Result, Token};

use crate::name::Name;
use crate::option;

/// Parses one or more names and patterns, none of which may cover another.
pub fn list(input: ParseStream<'_>) -> Result<Vec<LitStr>> {
    let mut list = vec![one(input)?];
    while input.peek(Token![,]) && input.peek2(LitStr) {
        input.parse::<Token![,]>()?;
        let next = one(input)?;
        list.iter().try_for_each(|earlier| check_overlap(earlier, &next))?;
        list.push(next);
    }
    Ok(list)
}

/// Whether this entry of a parsed list is a pattern.
pub fn is_pattern(literal: &LitStr) -> bool {
    literal.value().ends_with('*')
}

fn one(input: ParseStream<'_>) -> Result<LitStr> {
    let literal = option::event_name(input, "on_domain_event")?;
    let text = literal.value();
    match text.strip_suffix(".*") {
        _ if text == "*" => {}
        _ if !text.contains('*') => Name::Event.check(&literal)?,
        Some(parts) if !parts.is_empty() && !parts.contains('*') => {
            Name::Event.check(&LitStr::new(parts, literal.span()))?;
        }
        _ => return Err(Error::new(literal.span(), misplaced_star(&text))),
    }
    Ok(literal)
}

/// Suggests the pattern that keeps what stands before the first `*`.
fn misplaced_star(text: &str) -> String {
    let parts = text.split('*').next().unwrap_or_default().trim_end_matches('.');
    let advice = match parts {
        "" => "write \"*\" for every event, or a prefix such as \"order.*\"".into(),
        _ => format!("write \"{}.*\", which matches to any depth", parts.escape_debug()),
    };
    format!("a pattern has one `*`, as the whole of its last part: {advice}")
}

fn check_overlap(earlier: &LitStr, later: &LitStr) -> Result<()> {
    if earlier.value() == later.value() {
        let what = if is_pattern(later) { "pattern is given" } else { "event is named" };
        return Err(Error::new(later.span(), format!("this {what} twice: remove one")));
    }
    for (wide, narrow) in [(earlier, later), (later, earlier)] {
        let wide = wide.value();
        if wide.strip_suffix('*').is_some_and(|prefix| narrow.value().starts_with(prefix)) {
            let message = format!("\"{wide}\" already covers this: remove one of the two");
            return Err(Error::new(narrow.span(), message));
        }
    }
    Ok(())
}
