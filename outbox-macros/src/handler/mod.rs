//! `#[on_domain_event]`.

use proc_macro2::TokenStream;
use syn::{Error, Result};

pub mod attr;
mod expand;
mod model;
mod valid;
pub mod value;

/// The item always comes out as it went in, so a mistake here adds no errors where it is used.
pub fn attribute(options: TokenStream, mut item: TokenStream) -> TokenStream {
    let registration = register(options, item.clone()).unwrap_or_else(Error::into_compile_error);
    item.extend(registration);
    item
}

fn register(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let options = syn::parse2(options)?;
    let function: model::Function = syn::parse2(item)?;
    valid::check(&options, &function)?;
    Ok(expand::registration(&model::Handler::new(options, &function)?))
}
