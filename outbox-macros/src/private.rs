//! How generated code reaches the core's `__private` module, and the option `crate = "path"`.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, LitStr, Meta, Path, Result};

use crate::value::Value;

/// Prints as the path of `__private`. Code that has it must pass through [`Private::scope`].
#[derive(Clone, Default)]
pub struct Private {
    /// Where the user's crate finds the core, if not at `::outbox_core`.
    core: Option<Path>,
}

impl Private {
    /// Parses the value of the option `crate`.
    pub fn parse(key: &Ident, input: ParseStream<'_>) -> Result<Self> {
        const EXPECTED: &str = "the path of `outbox_core`, in quotes";
        let value = Value { key, input, example: r#""platform::outbox""# };
        let literal: LitStr = value.parse(EXPECTED)?;
        match literal.parse_with(Path::parse_mod_style) {
            Ok(core) => Ok(Self { core: Some(core) }),
            Err(_) => Err(value.expected(literal.span(), EXPECTED)),
        }
    }

    /// Finds `crate = …` in attributes that may not parse, for the output that follows an error.
    pub fn recover(attributes: &[Attribute], name: &str) -> Self {
        let mut lists = attributes.iter().filter_map(|attribute| match &attribute.meta {
            Meta::List(list) if list.path.is_ident(name) => Some(list.tokens.clone()),
            _ => None,
        });
        Self { core: lists.find_map(find_path) }
    }

    /// The path, placed so that an error in an expression that starts with it starts at `span`.
    pub fn at(&self, span: Span) -> TokenStream {
        match self.core {
            Some(_) => quote_spanned!(span=> __outbox_private),
            None => quote_spanned!(span=> ::outbox_core::__private),
        }
    }

    /// Imports the user's path once for all of `items`, so that a wrong path is one error.
    pub fn scope(&self, items: TokenStream) -> TokenStream {
        let Some(core) = &self.core else { return items };
        let span = crate::check::ends(core).0;
        let import = quote_spanned!(span=> use #core::__private as __outbox_private;);
        quote!(const _: () = { #import #items };)
    }
}

impl ToTokens for Private {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(self.at(Span::call_site()));
    }
}

/// The path after `crate =`, even if its quotes were forgotten.
fn find_path(options: TokenStream) -> Option<Path> {
    let is = |token: &TokenTree, text: &str| token.to_string() == text;
    let tokens: Vec<_> = options.into_iter().collect();
    let key = tokens.windows(2).position(|pair| is(&pair[0], "crate") && is(&pair[1], "="))?;
    let value: TokenStream =
        tokens.into_iter().skip(key + 2).take_while(|token| !is(token, ",")).collect();
    match syn::parse2::<LitStr>(value.clone()) {
        Ok(literal) => literal.parse_with(Path::parse_mod_style).ok(),
        Err(_) => Path::parse_mod_style.parse2(value).ok(),
    }
}
