//! What the tokens alone show to be wrong. What depends on types is checked by the output.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Error, FnArg, Result, Safety, Signature};

use super::attr::{Options, Trigger};
use super::model::{self, Function};

pub fn check(options: &Options, function: &Function) -> Result<()> {
    check_names(options)?;
    check_kind(&function.signature, "handler")?;
    check_arguments(&function.signature, !matches!(options.trigger, Trigger::Schedule { .. }))
}

fn check_names(options: &Options) -> Result<()> {
    let mut names: Vec<_> = options.id.iter().map(|id| id.value()).collect();
    for alias in &options.aliases {
        let name = alias.value();
        if names.contains(&name) {
            return refuse(alias, "the handler already has this name: remove the alias");
        }
        names.push(name);
    }
    match &options.trigger {
        Trigger::Death { target, .. } if names.contains(&target.value()) => {
            refuse(target, "this is the handler's own name: write the id of the one whose jobs die")
        }
        _ => Ok(()),
    }
}

/// `noun` is what the errors call the function.
pub fn check_kind(signature: &Signature, noun: &str) -> Result<()> {
    if signature.asyncness.is_none() {
        return refuse(signature.fn_token, &format!("a {noun} is asynchronous: write `async fn`"));
    }
    if let Safety::Unsafe(keyword) = signature.safety {
        return refuse(
            keyword,
            &format!("a {noun} cannot be `unsafe`: use an `unsafe` block inside it"),
        );
    }
    let generics = &signature.generics;
    if generics.params.len() > generics.lifetimes().count() {
        return refuse(generics, &format!("a {noun} cannot be generic: write concrete types"));
    }
    if !generics.params.is_empty() {
        return refuse(
            generics,
            &format!("a {noun} has no lifetime parameters: write `'_` in their place"),
        );
    }
    Ok(())
}

fn check_arguments(signature: &Signature, has_event: bool) -> Result<()> {
    for (position, argument) in signature.inputs.iter().enumerate() {
        let FnArg::Typed(argument) = argument else {
            let message = "a handler cannot take `self`: make it a free function, \
                           and take the value as `State<T>`";
            return refuse(argument, message);
        };
        if mentions_impl(argument.ty.to_token_stream()) {
            return refuse(&argument.ty, "a handler cannot be generic: write a concrete type");
        }
        if has_event
            && position == 0
            && let Some(condition) = model::conditions(argument).next()
        {
            return refuse(condition, "the event is always there: put `#[cfg]` on the function");
        }
    }
    Ok(())
}

pub fn mentions_impl(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(word) => word == "impl",
        TokenTree::Group(group) => mentions_impl(group.stream()),
        TokenTree::Punct(_) | TokenTree::Literal(_) => false,
    })
}

pub fn refuse<T>(tokens: impl ToTokens, message: &str) -> Result<T> {
    Err(Error::new_spanned(tokens, message))
}
