//! The handler id that opens `#[on_dead(…)]`.

use syn::parse::ParseStream;
use syn::{Error, LitStr, Result, Token};

use crate::name::Name;

pub fn target(input: ParseStream<'_>) -> Result<LitStr> {
    let literal: LitStr = input.parse().map_err(|error: Error| {
        let message = "the other handler's id comes first: `#[on_dead(\"billing.charge\")]`";
        Error::new(error.span(), message)
    })?;
    // The id of a sink may have a colon, as in `bullmq:emails`. Two are a Rust path.
    let text = literal.value();
    if !text.contains(':') || text.contains("::") {
        Name::Handler.check(&literal)?;
    }
    if input.peek(Token![,]) && input.peek2(LitStr) {
        input.parse::<Token![,]>()?;
        return Err(input.error("`on_dead` names one handler: write a function for each"));
    }
    Ok(literal)
}
