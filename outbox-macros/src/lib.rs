//! The macros of domain-outbox.
use proc_macro::TokenStream;
/// Derive.
#[proc_macro_derive(DomainEvent, attributes(domain_event))]
pub fn derive_domain_event(_: TokenStream) -> TokenStream {
    TokenStream::new()
}
/// Attribute.
#[proc_macro_attribute]
pub fn on_domain_event(_: TokenStream, item: TokenStream) -> TokenStream {
    item
}
