//! The macros of domain-outbox. Use them through `domain-outbox-core`, which re-exports them.
//!
//! Each works in four stages: `attr` parses the options, `model` reads the item, `valid` refuses
//! what cannot work, and `expand` writes the output.

use proc_macro::TokenStream;

mod event;
mod handler;
mod name;
mod option;
#[cfg(test)]
mod tests;

#[doc = include_str!("event/manual.md")]
#[proc_macro_derive(DomainEvent, attributes(domain_event))]
pub fn derive_domain_event(item: TokenStream) -> TokenStream {
    event::derive(item.into()).into()
}

#[doc = include_str!("handler/manual.md")]
#[proc_macro_attribute]
pub fn on_domain_event(options: TokenStream, item: TokenStream) -> TokenStream {
    handler::attribute(options.into(), item.into()).into()
}
