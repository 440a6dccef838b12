//! `#[on_domain_event]`, `#[on_dead]` and `#[on_schedule]`.

use proc_macro2::TokenStream;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Result};

pub mod attr;
pub mod expand;
pub mod model;
mod pattern;
pub mod reaction;
mod schedule;
pub mod valid;

type ParseOptions = fn(ParseStream<'_>) -> Result<attr::Options>;

/// The item always comes out as it went in, so a mistake here adds no errors where it is used.
pub fn attribute(parse: ParseOptions, options: TokenStream, mut item: TokenStream) -> TokenStream {
    let registration = parse.parse2(options).and_then(|options| register(options, item.clone()));
    item.extend(registration.unwrap_or_else(Error::into_compile_error));
    item
}

fn register(options: attr::Options, item: TokenStream) -> Result<TokenStream> {
    let function: model::Function = syn::parse2(item)?;
    valid::check(&options, &function)?;
    Ok(expand::registration(&model::Handler::new(options, &function)?))
}
