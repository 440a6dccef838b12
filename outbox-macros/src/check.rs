//! Calls that fail in constant evaluation, for what depends on types.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote_spanned};

use crate::private::Private;

/// A call of one of the core's checks, placed on the tokens that it is about.
pub fn check(
    private: &Private,
    function: &str,
    culprit: &impl ToTokens,
    arguments: &TokenStream,
) -> TokenStream {
    let (start, end) = ends(culprit);
    let function = Ident::new(function, start);
    let private = private.at(start);
    let mut call = quote_spanned!(start=> #private::check::#function);
    call.extend(quote_spanned!(end=> (#arguments);));
    call
}

/// Stable Rust cannot join spans, but an expression reaches from its first token to its last.
pub fn ends(tokens: &impl ToTokens) -> (Span, Span) {
    let mut spans = tokens.to_token_stream().into_iter().map(|token| token.span());
    let start = spans.next().unwrap_or_else(Span::call_site);
    (start, spans.last().unwrap_or(start))
}
