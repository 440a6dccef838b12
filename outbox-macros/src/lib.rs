//! The macros of domain-outbox. Use them through `domain-outbox-core`, which re-exports them.
//!
//! The larger ones work in four stages: `attr` parses the options, `model` reads the item, `valid` refuses
//! what cannot work, and `expand` writes the output.

use proc_macro::TokenStream;

mod check;
mod event;
mod handler;
mod name;
mod option;
mod private;
mod process;
mod set;
#[cfg(test)]
mod tests;
mod value;

use handler::attr::Options;

#[doc = include_str!("event/manual.md")]
#[proc_macro_derive(DomainEvent, attributes(domain_event))]
pub fn derive_domain_event(item: TokenStream) -> TokenStream {
    event::derive(item.into()).into()
}

#[doc = include_str!("handler/manual.md")]
#[proc_macro_attribute]
pub fn on_domain_event(options: TokenStream, item: TokenStream) -> TokenStream {
    handler::attribute(Options::on_events, options.into(), item.into()).into()
}

#[doc = include_str!("handler/reaction.md")]
#[proc_macro_attribute]
pub fn on_dead(options: TokenStream, item: TokenStream) -> TokenStream {
    handler::attribute(Options::on_dead, options.into(), item.into()).into()
}

#[doc = include_str!("process/manual.md")]
#[proc_macro_attribute]
pub fn process(options: TokenStream, item: TokenStream) -> TokenStream {
    process::attribute(options.into(), item.into()).into()
}

#[doc = include_str!("set/manual.md")]
#[proc_macro_derive(EventSet, attributes(event_set))]
pub fn derive_event_set(item: TokenStream) -> TokenStream {
    set::derive(item.into()).into()
}

#[doc = include_str!("handler/schedule.md")]
#[proc_macro_attribute]
pub fn on_schedule(options: TokenStream, item: TokenStream) -> TokenStream {
    handler::attribute(Options::on_schedule, options.into(), item.into()).into()
}
