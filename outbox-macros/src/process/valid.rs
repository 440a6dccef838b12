//! What the tokens alone show to be wrong. What depends on types is checked by the output.

use quote::ToTokens;
use syn::{FnArg, ImplItemFn, Result};

use super::model::{Process, Step};
use super::step_attr::Kind;
use super::timers;
use crate::handler::valid::{check_kind, mentions_impl, refuse};

pub fn check(process: &Process<'_>) -> Result<()> {
    let block = process.block;
    if block.trait_.is_some() {
        return refuse(
            block.impl_token,
            "the steps go in the type's own `impl` block, not a trait's",
        );
    }
    if !block.generics.params.is_empty() {
        return refuse(&block.generics, "a process cannot be generic: write concrete types");
    }
    if process.steps_of(Kind::Start).next().is_none() {
        let message = "nothing starts this process: add a step such as `#[start(\"order.placed\", by = order)] \
                       async fn placed(event: OrderPlaced) -> Result<Self, HandlerError>`";
        return refuse(&process.options.name, message);
    }
    for (place, step) in process.steps.iter().enumerate() {
        process.steps[..place].iter().try_for_each(|earlier| check_pair(earlier, step))?;
    }
    timers::check(process)
}

pub fn check_method(kind: Kind, method: &ImplItemFn) -> Result<()> {
    let signature = &method.sig;
    check_kind(signature, "step")?;
    if let Some(condition) = method.attrs.iter().find(|attribute| attribute.path().is_ident("cfg"))
    {
        return refuse(
            condition,
            "instances outlive a build, so a step is always there: put `#[cfg]` inside it",
        );
    }
    let is_borrowed =
        |receiver: &dyn ToTokens| receiver.to_token_stream().to_string().starts_with('&');
    match (kind, signature.receiver()) {
        (Kind::Start, Some(receiver)) => {
            return refuse(
                receiver,
                "a `start` step has no state yet: remove this, and return `Self`",
            );
        }
        (Kind::Start, None) => {}
        (_, Some(receiver)) if is_borrowed(receiver) => {}
        (_, Some(receiver)) => {
            return refuse(
                receiver,
                "the state is stored again after the step: write `&mut self` or `&self`",
            );
        }
        (_, None) => {
            return refuse(
                &signature.ident,
                "this step needs the instance's state: take `&mut self` first",
            );
        }
    }
    for argument in &signature.inputs {
        if let FnArg::Typed(argument) = argument
            && mentions_impl(argument.ty.to_token_stream())
        {
            return refuse(&argument.ty, "a step cannot be generic: write a concrete type");
        }
    }
    Ok(())
}

fn check_pair(earlier: &Step<'_>, step: &Step<'_>) -> Result<()> {
    let kinds = [earlier.options.kind, step.options.kind];
    let method = &earlier.method.sig.ident;
    let event = |step: &Step<'_>| step.event.to_token_stream().to_string();
    if earlier.options.name.value() != step.options.name.value() {
        return Ok(());
    }
    // One handler's jobs may be of several events.
    if kinds[0] == kinds[1] && (kinds[0] != Kind::Dead || event(earlier) == event(step)) {
        return refuse(
            step.attribute,
            &format!("`{method}` is this step already: keep one of them"),
        );
    }
    let share_event = kinds.iter().all(|kind| matches!(kind, Kind::Start | Kind::On | Kind::Late));
    if share_event && earlier.field() != step.field() {
        let field = earlier.field();
        let message =
            format!("an event goes to one instance: write `by = {field}`, as `{method}` does");
        return refuse(&step.options.by, &message);
    }
    Ok(())
}
