//! `#[derive(DomainEvent)]`.

use proc_macro2::TokenStream;
use syn::{DeriveInput, Result};

mod attr;
mod expand;
mod model;
mod valid;

pub fn derive(item: TokenStream) -> TokenStream {
    match syn::parse2(item) {
        Ok(item) => implement(&item).unwrap_or_else(|error| expand::fallback(&item, &error)),
        Err(error) => error.into_compile_error(),
    }
}

fn implement(item: &DeriveInput) -> Result<TokenStream> {
    let event = model::Event::read(item)?;
    valid::check(&event)?;
    Ok(expand::implementation(&event))
}
