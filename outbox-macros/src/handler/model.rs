use proc_macro2::{Ident, TokenStream};
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Error, FnArg, PatType, Result, ReturnType, Signature, Type, Visibility};

use super::attr::{Options, Trigger};

/// The item under the attribute. Its body is left unparsed: that is quicker, and a body that is
/// half typed is the compiler's to report.
pub struct Function {
    pub attributes: Vec<Attribute>,
    pub signature: Signature,
}

impl Parse for Function {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        input.parse::<Visibility>()?;
        let signature = input.parse().map_err(|error: Error| {
            Error::new(error.span(), "this attribute goes on an `async fn`")
        })?;
        input.parse::<TokenStream>()?;
        Ok(Self { attributes, signature })
    }
}

pub struct Handler<'a> {
    pub options: Options,
    pub attributes: &'a [Attribute],
    pub name: &'a Ident,
    /// `None` for a scheduled function.
    pub event: Option<&'a Type>,
    /// Those after the event.
    pub arguments: Vec<&'a PatType>,
    pub output: &'a ReturnType,
}

impl<'a> Handler<'a> {
    pub fn new(options: Options, function: &'a Function) -> Result<Self> {
        let Function { attributes, signature } = function;
        let mut arguments = signature.inputs.iter().filter_map(|argument| match argument {
            FnArg::Typed(argument) => Some(argument),
            FnArg::Receiver(_) => None,
        });
        let no_event = || {
            let message = "a handler takes its event first, as in `(event: OrderPlaced)`";
            Error::new(signature.paren_token.span.join(), message)
        };
        let event = match options.trigger {
            Trigger::Events(_) | Trigger::Death { .. } => {
                Some(&*arguments.next().ok_or_else(no_event)?.ty)
            }
            Trigger::Schedule { .. } => None,
        };
        Ok(Self {
            options,
            attributes,
            name: &signature.ident,
            event,
            arguments: arguments.collect(),
            output: &signature.output,
        })
    }
}

/// The `#[cfg]`s of an argument. The compiler has already applied those of the function.
pub fn conditions(argument: &PatType) -> impl Iterator<Item = &Attribute> {
    argument.attrs.iter().filter(|attribute| attribute.path().is_ident("cfg"))
}
