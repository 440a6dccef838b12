//! The attributes that make a method a step.

use proc_macro2::Span;
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::{Attribute, Error, LitStr, Member, Meta, Result, Token};

use crate::handler::reaction;
use crate::name::Name;
use crate::option;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Start,
    On,
    Late,
    Timer,
    Dead,
    Cancel,
}

/// Each with its attribute, and a right use of that.
const KINDS: [(Kind, &str, &str); 6] = [
    (Kind::Start, "start", r#"#[start("order.placed", by = order)]"#),
    (Kind::On, "on", r#"#[on("payment.settled", by = order)]"#),
    (Kind::Late, "on_late", r#"#[on_late("payment.settled", by = order)]"#),
    (Kind::Timer, "on_timer", r#"#[on_timer("payment")]"#),
    (Kind::Dead, "on_dead", r#"#[on_dead("billing.charge", by = order)]"#),
    (Kind::Cancel, "on_cancel", "#[on_cancel]"),
];

/// What a step's attribute says.
pub struct StepOptions {
    pub kind: Kind,
    /// Of its event, its timer or the handler whose jobs die. Empty for `on_cancel`.
    pub name: LitStr,
    /// The path to a field of its event. Empty if it has no event.
    pub by: Punctuated<Member, Token![.]>,
    pub if_started: bool,
}

impl Kind {
    pub fn attribute(self) -> &'static str {
        KINDS[self as usize].1
    }

    fn example(self) -> &'static str {
        KINDS[self as usize].2
    }

    pub fn has_event(self) -> bool {
        !matches!(self, Self::Timer | Self::Cancel)
    }

    /// The kind that an attribute names, or seems meant to.
    pub fn meant_by(attribute: &Attribute) -> Option<Self> {
        let written = attribute.path().get_ident()?.to_string();
        let meant = match written.as_str() {
            "on_domain_event" | "on_event" => "on",
            "on_start" => "start",
            "timer" | "on_timeout" => "on_timer",
            _ => option::nearest(&written, KINDS.iter().map(|&(_, name, _)| name))?,
        };
        KINDS.iter().find(|&&(_, name, _)| name == meant).map(|&(kind, ..)| kind)
    }
}

impl StepOptions {
    pub fn read(kind: Kind, attribute: &Attribute) -> Result<Self> {
        let advise = |what: &str| {
            Error::new_spanned(attribute, format!("{what}: write `{}`", kind.example()))
        };
        if !attribute.path().is_ident(kind.attribute()) {
            return Err(advise("a step has no such attribute"));
        }
        let name = LitStr::new("", Span::call_site());
        let mut options = Self { kind, name, by: Punctuated::new(), if_started: false };
        match (&attribute.meta, kind) {
            (Meta::Path(_), Kind::Cancel) => {}
            (_, Kind::Cancel) => return Err(advise("`on_cancel` has no arguments")),
            (Meta::List(list), _) if !list.tokens.is_empty() => {
                attribute.parse_args_with(|input: ParseStream<'_>| options.parse(input))?;
            }
            _ => return Err(advise("this step needs a name")),
        }
        if kind.has_event() && options.by.is_empty() {
            return Err(advise("`by` names the event's field that has the instance's id"));
        }
        Ok(options)
    }

    fn parse(&mut self, input: ParseStream<'_>) -> Result<()> {
        let kind = self.kind;
        self.name = if kind == Kind::Dead {
            reaction::target(input)?
        } else {
            let name = input.parse().map_err(|error: Error| {
                Error::new(error.span(), format!("the name comes first: `{}`", kind.example()))
            })?;
            if kind == Kind::Timer { Name::Timer } else { Name::Event }.check(&name)?;
            name
        };
        if input.peek(Token![,]) && input.peek2(LitStr) {
            input.parse::<Token![,]>()?;
            return Err(input.error("a step has one name: write a method for each"));
        }
        let known: &[&str] =
            if matches!(kind, Kind::On | Kind::Dead) { &["by", "if_started"] } else { &["by"] };
        option::each(input, |key| {
            if !kind.has_event() {
                return Err(Error::new(
                    key.span(),
                    "a timer has only its name: remove this option",
                ));
            } else if key == "discard" && kind == Kind::Dead {
                return Err(Error::new(
                    key.span(),
                    "a step sees only the dead jobs of its instances: put `discard` on an \
                     `#[on_dead]` function beside the process, which may be empty",
                ));
            } else if !known.iter().any(|known| key == known) {
                return Err(option::unknown(key, known));
            } else if key == "by" {
                self.by = field(input)?;
            } else {
                self.if_started = option::flag(input, key)?;
            }
            Ok(())
        })
    }
}

fn field(input: ParseStream<'_>) -> Result<Punctuated<Member, Token![.]>> {
    let path = input.parse::<Token![=]>().and_then(|_| Punctuated::parse_separated_nonempty(input));
    let message = "`by` takes a field of the event, without quotes, as in `by = order`";
    match path {
        Ok(path) if input.is_empty() || input.peek(Token![,]) => Ok(path),
        Ok(_) => Err(input.error(message)),
        Err(error) => Err(Error::new(error.span(), message)),
    }
}
