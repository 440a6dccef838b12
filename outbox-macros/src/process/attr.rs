use std::time::Duration;

use proc_macro2::Ident;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Error, LitStr, Result, Token, Type, bracketed, token};

use crate::handler;
use crate::name::Name;
use crate::option;
use crate::value::Value;

const KNOWN: &[&str] = &[
    "early",
    "version",
    "upgrade_from",
    "no_upgrade",
    "queue",
    "attempts",
    "backoff",
    "timeout",
    "ordered",
    "concurrency",
    "rate",
    "tenant_concurrency",
    "tenant_rate",
    "crate",
];

const DAY: Duration = Duration::from_secs(24 * 3600);
const MAX_EARLY: Duration = Duration::from_secs(365 * 24 * 3600);

/// The arguments of `#[process]`.
pub struct Options {
    pub name: LitStr,
    pub early: Duration,
    pub version: u32,
    /// The types of the versions before this one, oldest first. Empty if all are read as today's.
    pub upgrade_from: Vec<Type>,
    pub handler: handler::attr::Options,
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let name: LitStr = input.parse().map_err(|error: Error| {
            Error::new(error.span(), "the process's name comes first: `#[process(\"checkout\")]`")
        })?;
        Name::Process.check(&name)?;
        let handler = handler::attr::Options::of_process();
        let mut options = Self { name, early: DAY, version: 1, upgrade_from: Vec::new(), handler };
        let (mut version_key, mut upgrade_key) = (None, None);
        option::each(input, |key| {
            let value = |example| Value { key, input, example };
            let refuse = |message| Err(Error::new(key.span(), message));
            match key.to_string().as_str() {
                "early" => options.early = value(r#""1d""#).duration(Duration::ZERO..=MAX_EARLY)?,
                "version" => {
                    options.version = value("2").count(1_000_000)?;
                    version_key = Some(key.clone());
                }
                "upgrade_from" | "no_upgrade" if upgrade_key.replace(key.clone()).is_some() => {
                    return refuse("keep either `upgrade_from` or `no_upgrade`");
                }
                "upgrade_from" => options.upgrade_from = older_types(key, input)?,
                "no_upgrade" => _ = option::flag(input, key)?,
                "id" | "aliases" => {
                    return refuse(
                        "a process has one id, the name that its instances are stored under: remove this option",
                    );
                }
                "batch_size" | "batch_wait" => {
                    return refuse("a step takes one event: remove this option");
                }
                known if KNOWN.contains(&known) => options.handler.set(key, input)?,
                _ => return Err(option::unknown(key, KNOWN)),
            }
            Ok(())
        })?;
        let (key, message) = match (version_key.filter(|_| options.version > 1), upgrade_key) {
            (Some(key), None) => (
                key,
                "say how stored states of the previous version are read: add \
                 `upgrade_from = ItsType`, or `no_upgrade` if they deserialize as they are",
            ),
            (None, Some(key)) => (key, "version 1 has no older one: add `version = 2`"),
            (_, Some(key)) if options.upgrade_from.len() >= options.version as usize => (
                key,
                "this lists more types than there are older versions: remove one, or raise `version`",
            ),
            _ => return Ok(options),
        };
        Err(Error::new(key.span(), message))
    }
}

/// One type, or a list of them.
fn older_types(key: &Ident, input: ParseStream<'_>) -> Result<Vec<Type>> {
    let value = Value { key, input, example: "CheckoutV1" };
    if !input.peek2(token::Bracket) {
        return Ok(vec![value.parse("a type, or a list of types")?]);
    }
    input.parse::<Token![=]>()?;
    let list;
    let brackets = bracketed!(list in input);
    let types = Punctuated::<Type, Token![,]>::parse_terminated(&list)?;
    if types.is_empty() {
        return Err(value.expected(brackets.span.join(), "a type, or a list of types"));
    }
    Ok(types.into_iter().collect())
}
