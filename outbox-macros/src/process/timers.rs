//! Finding the timers that a process names in literals, so that one without a step does not compile.

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Error, FnArg, ImplItemFn, LitStr, Pat, Result};

use super::model::{Process, methods};
use super::step_attr::Kind;
use crate::option::nearest;

pub fn check(process: &Process<'_>) -> Result<()> {
    let known = Vec::from_iter(process.steps_of(Kind::Timer).map(|step| step.options.name.value()));
    let mut named = Vec::new();
    for method in methods(process.block) {
        find(method.block.to_token_stream(), &parameters(method), &mut named);
    }
    let Some(stray) = named.iter().find(|name| !known.contains(&name.value())) else {
        return Ok(());
    };
    let name = stray.value();
    let advice = match nearest(&name, known.iter().map(String::as_str)) {
        Some(known) => format!("did you mean {known:?}?"),
        None => format!("add a method with `#[on_timer({name:?})]`"),
    };
    Err(Error::new(stray.span(), format!("the timer {name:?} has no step: {advice}")))
}

/// The names of those that are a `Step`, as far as their types show. Another type may have a
/// `set_timer` of its own.
fn parameters(method: &ImplItemFn) -> Vec<&Ident> {
    let steps = method.sig.inputs.iter().filter_map(|argument| {
        let FnArg::Typed(argument) = argument else { return None };
        let Pat::Ident(binding) = &*argument.pat else { return None };
        let last = argument.ty.to_token_stream().into_iter().last()?;
        (last.to_string() == "Step").then_some(&binding.ident)
    });
    steps.collect()
}

fn find(tokens: TokenStream, steps: &[&Ident], named: &mut Vec<LitStr>) {
    use TokenTree::{Group, Ident as Word, Punct};
    let tokens = Vec::from_iter(tokens);
    for (place, token) in tokens.iter().enumerate() {
        let Group(group) = token else { continue };
        if let [.., Word(receiver), Punct(_), Word(method)] = &tokens[..place]
            && steps.contains(&receiver)
            && (method == "set_timer" || method == "cancel_timer")
            && group.delimiter() == Delimiter::Parenthesis
        {
            let first = group.stream().into_iter().take_while(|token| token.to_string() != ",");
            named.extend(syn::parse2::<LitStr>(first.collect()));
        }
        find(group.stream(), steps, named);
    }
}
