//! `#[process]`, and the attributes of its steps.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::{Error, ItemImpl, Result};

mod attr;
mod expand;
mod model;
mod step_attr;
mod timers;
mod valid;

/// The block comes out as it went in, less the attributes of its steps, so a mistake here adds no
/// errors where its methods are used.
pub fn attribute(options: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(written) = syn::parse2::<ItemImpl>(item.clone()) else {
        let message = "this attribute goes on the `impl` block that has the steps";
        let mut output =
            Error::new_spanned(item.clone().into_iter().next(), message).into_compile_error();
        output.extend(item);
        return output;
    };
    let mut output = model::without_step_attributes(&written).into_token_stream();
    output.extend(register(options, &written).unwrap_or_else(Error::into_compile_error));
    output
}

fn register(options: TokenStream, block: &ItemImpl) -> Result<TokenStream> {
    let process = model::Process::new(syn::parse2(options)?, block)?;
    valid::check(&process)?;
    Ok(expand::registration(&process))
}
