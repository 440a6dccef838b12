//! What follows an option's key: `= 5`, `= "5s"`, `= ["old.id"]`.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::panic::catch_unwind;
use std::time::Duration;

use humantime::{DurationError, format_duration};
use proc_macro2::{Ident, Span};
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, ExprArray, LitInt, LitStr, Result, Token};

use crate::name::Name;

const MAX_RATE_COUNT: u32 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub count: u32,
    pub per: Duration,
}

/// A value about to be parsed.
pub struct Value<'a> {
    pub key: &'a Ident,
    pub input: ParseStream<'a>,
    /// A right value, to show in errors.
    pub example: &'static str,
}

impl Value<'_> {
    pub fn name(&self, kind: Name) -> Result<LitStr> {
        let name = self.parse("a string")?;
        kind.check(&name)?;
        Ok(name)
    }

    pub fn names(&self, kind: Name) -> Result<Vec<LitStr>> {
        const EXPECTED: &str = "a list of strings";
        let name = |element: &Expr| {
            let name = self.string_in(element, EXPECTED)?;
            kind.check(&name)?;
            Ok(name)
        };
        self.parse::<ExprArray>(EXPECTED)?.elems.iter().map(name).collect()
    }

    pub fn count(&self, max: u32) -> Result<u32> {
        let expected = format!("a number from 1 to {max}");
        let literal: LitInt = self.parse(&expected)?;
        // To the lexer `10k` is 10 with a suffix.
        let is_plain = literal.suffix().is_empty();
        let count = literal.base10_parse().ok().filter(|n| is_plain && (1..=max).contains(n));
        count.ok_or_else(|| self.expected(literal.span(), expected))
    }

    pub fn duration(&self, range: RangeInclusive<Duration>) -> Result<Duration> {
        self.duration_of(&self.parse("a duration in quotes")?, &range)
    }

    /// Whether a list comes next.
    pub fn is_list(&self) -> bool {
        self.input.peek(Token![=]) && self.input.peek2(syn::token::Bracket)
    }

    /// A list of 1 to `max` durations.
    pub fn durations(&self, max: usize, range: RangeInclusive<Duration>) -> Result<Vec<Duration>> {
        let expected = format!("a list of 1 to {max} durations in quotes");
        let list: ExprArray = self.parse(&expected)?;
        if !(1..=max).contains(&list.elems.len()) {
            return Err(self.expected(list.bracket_token.span.join(), expected));
        }
        let duration = |element| self.duration_of(&self.string_in(element, &expected)?, &range);
        list.elems.iter().map(duration).collect()
    }

    fn string_in(&self, element: &Expr, expected: &str) -> Result<LitStr> {
        syn::parse2(quote::quote!(#element)).map_err(|error| self.expected(error.span(), expected))
    }

    fn duration_of(&self, literal: &LitStr, range: &RangeInclusive<Duration>) -> Result<Duration> {
        match parse_duration(&literal.value()) {
            Ok(duration) if range.contains(&duration) => Ok(duration),
            Ok(_) | Err(DurationError::NumberOverflow) => {
                Err(self.expected(literal.span(), format!("a duration {}", between(range))))
            }
            Err(_) => Err(self.expected(literal.span(), "a number and a unit (ms, s, m, h or d)")),
        }
    }

    pub fn rate(&self, periods: RangeInclusive<Duration>) -> Result<Rate> {
        let literal: LitStr = self.parse("a string")?;
        let expected = match parse_rate(&literal.value()) {
            None => "a count, a slash and a period (s, m, h, or a duration such as 10s)".into(),
            Some(rate) if !(1..=MAX_RATE_COUNT).contains(&rate.count) => {
                format!("a count from 1 to {MAX_RATE_COUNT}")
            }
            Some(rate) if !periods.contains(&rate.per) => format!("a period {}", between(&periods)),
            Some(rate) => return Ok(rate),
        };
        Err(self.expected(literal.span(), expected))
    }

    pub fn parse<T: Parse>(&self, expected: &str) -> Result<T> {
        if self.input.parse::<Option<Token![=]>>()?.is_none() || self.input.is_empty() {
            return Err(self.expected(self.key.span(), expected));
        }
        let span = self.input.span();
        self.input.parse().map_err(|_| self.expected(span, expected))
    }

    pub fn expected(&self, span: Span, what: impl Display) -> Error {
        let Self { key, example, .. } = self;
        Error::new(span, format!("`{key}` takes {what}, as in `{key} = {example}`"))
    }
}

/// humantime panics when the nanoseconds carry into `u64::MAX` seconds.
fn parse_duration(text: &str) -> std::result::Result<Duration, DurationError> {
    catch_unwind(|| humantime::parse_duration(text)).unwrap_or(Err(DurationError::NumberOverflow))
}

fn parse_rate(text: &str) -> Option<Rate> {
    let (count, period) = text.split_once('/')?;
    let period = period.trim();
    let implied_one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
    let per = parse_duration(&format!("{implied_one}{period}")).ok()?;
    Some(Rate { count: count.trim().parse().ok()?, per })
}

fn between(range: &RangeInclusive<Duration>) -> String {
    format!("from {} to {}", format_duration(*range.start()), format_duration(*range.end()))
}
