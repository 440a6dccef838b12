//! As for a handler, a type of the user's is only ever named as `<Type as Trait>::ITEM`, so that a
//! wrong one is one error.

use std::collections::BTreeMap;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{PatType, ReturnType};

use super::model::{Process, Step};
use super::step_attr::Kind;
use crate::check::{check, ends};
use crate::handler::expand::{allowance, duration, optional, terms};
use crate::handler::model::conditions;
use crate::private::Private;

pub fn registration(process: &Process<'_>) -> TokenStream {
    let Process { options, block, steps } = process;
    let private = &options.handler.private;
    let attributes = block.attrs.iter().chain(steps.iter().flat_map(|step| &step.method.attrs));
    let allowances = attributes.filter_map(allowance);
    let checks = steps.iter().map(|step| checks(private, step));
    let (impls, handlers) = (impls(process), handlers(process));
    let (name, version, early) = (&options.name, options.version, duration(options.early));
    let oldest = (0..).zip(&options.upgrade_from).last().map_or(1, |(last, _)| version - last - 1);
    let records = steps.iter().map(|step| record(process, step));
    private.scope(quote! {
        #(#allowances)*
        #[allow(clippy::duplicated_attributes)]
        const _: () = {
            #(#checks)*
            #impls
            static __PROCESS: #private::ProcessRecord = #private::ProcessRecord {
                name: #name,
                version: #version,
                oldest_version: #oldest,
                early: #early,
                steps: &[#(#records),*],
            };
            #(#private::inventory::submit! { #handlers })*
        };
    })
}

fn need(private: &Private, argument: &PatType) -> TokenStream {
    let (conditions, ty) = (conditions(argument), &argument.ty);
    quote!(#(#conditions)* <#ty as #private::StepArgument<'_>>::NEED)
}

fn checks(private: &Private, step: &Step<'_>) -> TokenStream {
    let (mut checks, has_death) = (TokenStream::new(), step.options.kind == Kind::Dead);
    if let Some(event) = step.event.filter(|_| !has_death) {
        let name = &step.options.name;
        let both = quote!(#name, <#event as #private::StepEvent>::TYPE);
        checks.extend(check(private, "step_event", name, &both));
    }
    for (place, argument) in step.arguments.iter().enumerate() {
        let (conditions, ty) = (conditions(argument), &argument.ty);
        let earlier = step.arguments[..place].iter().map(|earlier| need(private, earlier));
        let all = quote!(<#ty as #private::StepArgument<'_>>::NEED, &[#(#earlier),*], #has_death);
        let check = check(private, "step_argument", ty, &all);
        checks.extend(quote!(#(#conditions)* #check));
    }
    checks
}

fn impls(Process { options, block, .. }: &Process<'_>) -> TokenStream {
    let (private, ty) = (&options.handler.private, &block.self_ty);
    let (name, version, older) = (&options.name, options.version, &options.upgrade_from);
    let [stored, json, state] =
        ["version", "json", "state"].map(|name| Ident::new(name, Span::mixed_site()));
    let result = quote!(::core::result::Result);
    let upgrades = (1..version).rev().zip((0..older.len()).rev()).map(|(version, first)| {
        let oldest = &older[first];
        let mut read = quote!(<#oldest as #private::OlderState>::decode(#json));
        for (place, from) in older.iter().enumerate().skip(first) {
            // A missing conversion is reported at `Self`, so that is put on the older type's name.
            let today = Ident::new("Self", ends(from).0).into_token_stream();
            let to = older.get(place + 1).map_or(today, ToTokens::to_token_stream);
            read.extend(quote!(.and_then(<#to as #private::UpgradeState<#from>>::upgrade)));
        }
        quote!(#version => #read,)
    });
    let as_today = if older.is_empty() { 1 } else { version };
    quote! {
        #[automatically_derived]
        impl #private::Process for #ty {
            const NAME: &'static ::core::primitive::str = #name;
            const VERSION: ::core::primitive::u32 = #version;
        }

        #[automatically_derived]
        impl #private::Versioned for #ty {
            fn read(
                #stored: ::core::primitive::u32,
                #json: &::core::primitive::str,
            ) -> #result<Self, #private::HandlerError> {
                match #stored {
                    #as_today..=#version => <#ty as #private::Storable>::decode(#json),
                    #(#upgrades)*
                    _ => #result::Err(#private::unknown_version(#stored)),
                }
            }

            fn write(#state: &Self) -> #result<::std::string::String, #private::HandlerError> {
                <#ty as #private::Storable>::encode(#state)
            }
        }
    }
}

/// One for the process, and a reaction for each handler whose dead jobs it takes.
fn handlers(process: &Process<'_>) -> Vec<TokenStream> {
    let Process { options, block, steps } = process;
    let (private, name, version) =
        (&options.handler.private, options.name.value(), options.version);
    let mut by_target: BTreeMap<Option<String>, Vec<&Step<'_>>> = BTreeMap::new();
    for step in steps {
        let target = (step.options.kind == Kind::Dead).then(|| step.options.name.value());
        by_target.entry(target).or_default().push(step);
    }
    let (terms, none) = (terms(&options.handler), quote!(::core::option::Option::None));
    let rust_type = block.self_ty.to_token_stream().to_string().replace(' ', "");
    // Its version is the state's, so that a job can wait for a worker that reads a newer state.
    let signal = format!("outbox:process:{name}");
    let handler = |(target, steps): (Option<String>, Vec<&Step<'_>>)| {
        let id = target.as_ref().map_or(name.clone(), |target| format!("{name}.on_dead.{target}"));
        let reaction = optional(
            target.map(|target| quote!(#private::Reaction { target: #target, discards: false })),
        );
        let events = steps.iter().filter_map(|step| step.event);
        let needs =
            steps.iter().flat_map(|step| &step.arguments).map(|argument| need(private, argument));
        quote! {
            #private::Handler {
                name: #private::HandlerName::Given(#id),
                function: ::core::concat!(::core::module_path!(), "::", #rust_type),
                event_types: &[
                    #(<#events as #private::StepEvent>::TYPE,)*
                    #private::EventType { name: #signal, version: #version },
                ],
                batch: #none,
                schedule: #none,
                reaction: #reaction,
                process: ::core::option::Option::Some(&__PROCESS),
                #terms
                needs: &[#(#needs),*],
                call: #private::call_step,
            }
        }
    };
    by_target.into_iter().map(handler).collect()
}

fn record(process: &Process<'_>, step: &Step<'_>) -> TokenStream {
    let private = &process.options.handler.private;
    let (method, name) = (step.method.sig.ident.to_string(), &step.options.name);
    let kind = match step.options.kind {
        Kind::Start => quote!(Start),
        Kind::On => quote!(On),
        Kind::Late => quote!(Late),
        Kind::Timer => quote!(Timer),
        Kind::Dead => quote!(Dead(#name)),
        Kind::Cancel => quote!(Cancel),
    };
    let trigger = match step.event {
        Some(event) => quote!(<#event as #private::StepEvent>::TYPE.name),
        None => quote!(#name),
    };
    let (by, call, if_started) =
        (optional(by(private, step)), call(process, step), step.options.if_started);
    quote! {
        #private::StepRecord {
            method: #method,
            kind: #private::StepKind::#kind,
            trigger: #trigger,
            by: #by,
            if_started: #if_started,
            call: #call,
        }
    }
}

fn by(private: &Private, step: &Step<'_>) -> Option<TokenStream> {
    let (ty, path, field) = (step.event?, &step.options.by, step.field());
    let [stored, event] = ["stored", "event"].map(|name| Ident::new(name, Span::mixed_site()));
    // A field that is not `Display` is reported at the method's name.
    let instance_id = Ident::new("instance_id", ends(path).1);
    Some(quote! {
        #private::By {
            field: #field,
            read: |#stored| {
                #[allow(unused_imports)]
                use #private::PlainIdField as _;
                let #event = <#ty as #private::StepEvent>::read(#stored)?;
                ::core::result::Result::Ok(#private::IdField(&#event.#path).#instance_id())
            },
        }
    })
}

fn call(process: &Process<'_>, step: &Step<'_>) -> TokenStream {
    let (private, ty) = (&process.options.handler.private, &process.block.self_ty);
    let name = &step.method.sig.ident;
    let [invocation, slot, state, event] =
        ["invocation", "slot", "state", "event"].map(|name| Ident::new(name, Span::mixed_site()));
    let (mut bindings, mut arguments) = (TokenStream::new(), TokenStream::new());
    if let Some(ty) = step.event {
        bindings.extend(quote!(let #event = <#ty as #private::StepEvent>::extract(&#invocation)?;));
        arguments.extend(quote!(#event,));
    }
    for (place, argument) in step.arguments.iter().enumerate() {
        let (conditions, ty) = (Vec::from_iter(conditions(argument)), &argument.ty);
        let value = format_ident!("argument_{place}", span = Span::mixed_site());
        let extract = quote!(<#ty as #private::StepArgument<'_>>::extract(&mut #invocation)?);
        bindings.extend(quote!(#(#conditions)* let #value = #extract;));
        arguments.extend(quote!(#(#conditions)* #value,));
    }

    // A wrong result is reported at the return type, and a future that is not `Send` at the name.
    let (start, end) = match &step.method.sig.output {
        ReturnType::Type(_, ty) => ends(ty),
        ReturnType::Default => ends(name),
    };
    let (at_result, at_name) = (private.at(start), private.at(name.span()));
    let finish = Ident::new("finish", Span::mixed_site());
    let (conversion, output, body) = if step.options.kind == Kind::Start {
        let mut conversion = quote_spanned!(start=> #at_result::StartOutput::);
        conversion.extend(quote_spanned!(end=> into_state));
        (conversion, quote!(#ty), quote!(let #state = #finish(<#ty>::#name(#arguments).await)?;))
    } else {
        let mut conversion = quote_spanned!(start=> #at_result::Output::);
        conversion.extend(quote_spanned!(end=> into_result));
        let body = quote! {
            let mut #state = #slot.read::<#ty>()?;
            #[allow(clippy::unnecessary_mut_passed)]
            #finish(<#ty>::#name(&mut #state, #arguments).await)?;
        };
        (conversion, quote!(()), body)
    };
    let future = quote_spanned! {name.span()=>
        #at_name::boxed(async move { #body #slot.write(&#state) }, ::core::convert::identity)
    };
    quote! {
        |mut #invocation| {
            let #slot = #private::StateSlot::of(&mut #invocation)?;
            let #finish: fn(_) -> ::core::result::Result<#output, _> = #conversion;
            #bindings
            ::core::result::Result::Ok(#future)
        }
    }
}
