//! A type of the user's is only ever named as `<Type as Trait>::ITEM`. If it is the wrong type,
//! every mention raises the same error at the same place, and the compiler prints that once.

use std::time::Duration;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Attribute, LitStr, Meta, ReturnType};

use super::attr::{Options, Trigger};
use super::model::{Handler, conditions};
use super::pattern::is_pattern;
use crate::check::{check, ends};
use crate::value::Rate;

pub fn registration(handler: &Handler<'_>) -> TokenStream {
    let allowances = handler.attributes.iter().filter_map(allowance);
    let checks = checks(handler);
    let record = record(handler);
    let private = &handler.options.private;
    private.scope(quote! {
        #(#allowances)*
        const _: () = {
            #checks
            #private::inventory::submit! { #record }
        };
    })
}

/// The output repeats the signature's types, so what the function is excused from, it is too.
pub fn allowance(attribute: &Attribute) -> Option<TokenStream> {
    match &attribute.meta {
        Meta::List(list) if list.path.is_ident("allow") || list.path.is_ident("expect") => {
            let lints = &list.tokens;
            Some(quote!(#[allow(#lints)]))
        }
        meta => meta.path().is_ident("deprecated").then(|| quote!(#[allow(deprecated)])),
    }
}

/// The trait that the arguments after the event implement.
fn argument_trait(handler: &Handler<'_>) -> TokenStream {
    let private = &handler.options.private;
    match handler.options.trigger {
        Trigger::Events(_) => quote!(#private::Argument<'_>),
        Trigger::Schedule { .. } => quote!(#private::ScheduleArgument<'_>),
        Trigger::Death { .. } => quote!(#private::ReactionArgument<'_>),
    }
}

fn checks(handler: &Handler<'_>) -> TokenStream {
    let Handler { options, event, arguments, .. } = handler;
    let private = &options.private;
    let mut checks = TokenStream::new();
    let input = quote!(<#event as #private::Input>);
    if let Trigger::Events(names) = &options.trigger {
        if let Some(pattern) = names.iter().find(|name| is_pattern(name)) {
            checks.extend(check(private, "raw_for_pattern", pattern, &quote!(#input::IS_RAW)));
        } else {
            let lists = quote!(&[#(#names),*], #input::EVENT_TYPES);
            let each =
                names.iter().map(|name| check(private, "event_name", name, &quote!(#name, #lists)));
            let every = check(private, "every_event_named", &names.last(), &lists);
            checks.extend(quote!(if !#input::IS_RAW { #(#each)* #every }));
        }
    }
    if let Some(key) = &options.batch_key {
        checks.extend(check(private, "batch_option", key, &quote!(#input::IS_BATCH)));
    }
    if let Trigger::Death { .. } = options.trigger {
        let kind = argument_trait(handler);
        for argument in arguments {
            let (conditions, ty) = (conditions(argument), &argument.ty);
            let both = quote!(<#ty as #kind>::NEED, #input::IS_BATCH);
            let check = check(private, "death_for_each_event", ty, &both);
            checks.extend(quote!(#(#conditions)* #check));
        }
    }
    if options.id.is_none() {
        checks.extend(check(private, "default_id", handler.name, &path(handler)));
    }
    if arguments.len() > 1 {
        let (seen, kind) =
            (Ident::new("has_transaction", Span::mixed_site()), argument_trait(handler));
        checks.extend(quote!(let mut #seen = false;));
        for argument in arguments {
            let (conditions, ty) = (conditions(argument), &argument.ty);
            let check =
                check(private, "one_transaction", ty, &quote!(<#ty as #kind>::NEED, &mut #seen));
            checks.extend(quote!(#(#conditions)* #check));
        }
    }
    checks
}

/// The fields of the record that say what the handler is called for.
fn trigger(Handler { options, event, .. }: &Handler<'_>) -> TokenStream {
    let (private, none) = (&options.private, quote!(::core::option::Option::None));
    let of_events = |raw_names: &[LitStr], reaction: Option<TokenStream>| {
        let (size, wait) = (options.batch_size, duration(options.batch_wait));
        let batch = optional(Some(quote!(#private::Batch { size: #size, wait: #wait })));
        let reaction = optional(reaction);
        quote! {
            event_types: if <#event as #private::Input>::IS_RAW {
                &[#(#private::EventType { name: #raw_names, version: ::core::primitive::u32::MAX }),*]
            } else {
                <#event as #private::Input>::EVENT_TYPES
            },
            batch: if <#event as #private::Input>::IS_BATCH { #batch } else { #none },
            schedule: #none,
            reaction: #reaction,
        }
    };
    match &options.trigger {
        Trigger::Events(names) => of_events(names, None),
        Trigger::Death { target, discards } => of_events(
            &[LitStr::new("*", Span::call_site())],
            Some(quote!(#private::Reaction { target: #target, discards: #discards })),
        ),
        Trigger::Schedule { cron, time_zone } => {
            let schedule = quote!(#private::Schedule { cron: #cron, time_zone: #time_zone });
            let schedule = optional(Some(schedule));
            quote!(event_types: &[#private::TICK], batch: #none, schedule: #schedule, reaction: #none,)
        }
    }
}

fn record(handler: &Handler<'_>) -> TokenStream {
    let options = &handler.options;
    let private = &options.private;
    let function = path(handler);
    let name = match &options.id {
        Some(id) => quote!(Given(#id)),
        None => quote!(Path(#function)),
    };
    let kind = argument_trait(handler);
    let needs = handler.arguments.iter().map(|argument| {
        let (conditions, ty) = (conditions(argument), &argument.ty);
        quote!(#(#conditions)* <#ty as #kind>::NEED)
    });
    let (trigger, terms, call) = (trigger(handler), terms(options), call(handler));
    quote! {
        #private::Handler {
            name: #private::HandlerName::#name,
            function: #function,
            #trigger
            #terms
            process: ::core::option::Option::None,
            needs: &[#(#needs),*],
            call: #call,
        }
    }
}

/// The fields of the record that the options alone give.
pub fn terms(options: &Options) -> TokenStream {
    let private = &options.private;
    let (aliases, queue) = (&options.aliases, &options.queue);
    let (attempts, ordered) = (options.attempts(), options.ordered);
    let backoff_list = options.backoff_list.iter().copied().map(duration);
    let [backoff, timeout] = [options.backoff, options.timeout].map(duration);
    let [concurrency, tenant_concurrency] =
        [options.concurrency, options.tenant_concurrency].map(optional);
    let [rate, tenant_rate] = [options.rate, options.tenant_rate].map(|rate| {
        optional(rate.map(|Rate { count, per }| {
            let per = duration(per);
            quote!(#private::Rate { count: #count, per: #per })
        }))
    });
    quote! {
        aliases: &[#(#aliases),*],
        queue: #queue,
        attempts: #attempts,
        backoff: #backoff,
        backoff_list: &[#(#backoff_list),*],
        timeout: #timeout,
        ordered: #ordered,
        concurrency: #concurrency,
        rate: #rate,
        tenant_concurrency: #tenant_concurrency,
        tenant_rate: #tenant_rate,
        location: ::core::concat!(::core::file!(), ":", ::core::line!()),
    }
}

fn call(handler: &Handler<'_>) -> TokenStream {
    let Handler { name, event, arguments, output, .. } = handler;
    let private = &handler.options.private;
    let kind = argument_trait(handler);
    let is_used = event.is_some() || !arguments.is_empty();
    let invocation =
        Ident::new(if is_used { "invocation" } else { "_invocation" }, Span::mixed_site());
    let mutable = (!arguments.is_empty()).then(|| quote!(mut));
    let arguments = arguments.iter().map(|argument| {
        let (conditions, ty) = (conditions(argument), &argument.ty);
        quote!(#(#conditions)* <#ty as #kind>::extract(&mut #invocation)?)
    });
    let event = event.map(|ty| quote!(<#ty as #private::Input>::decode(&#invocation)?,));
    let arguments = quote!(#event #(#arguments),*);

    // A wrong result is reported at the return type, and a future that is not `Send` at the name.
    let (start, end) = match output {
        ReturnType::Type(_, ty) => ends(ty),
        ReturnType::Default => ends(name),
    };
    let (at_result, at_name) = (private.at(start), private.at(name.span()));
    let mut finish = quote_spanned!(start=> #at_result::Output::);
    finish.extend(quote_spanned!(end=> into_result));
    let future = quote_spanned! {name.span()=>
        #at_name::boxed(#name(#arguments), #finish)
    };
    quote!(|#mutable #invocation| ::core::result::Result::Ok(#future))
}

fn path(handler: &Handler<'_>) -> TokenStream {
    let name = handler.name.to_string();
    quote!(::core::concat!(::core::module_path!(), "::", #name))
}

pub fn duration(duration: Duration) -> TokenStream {
    let (seconds, nanoseconds) = (duration.as_secs(), duration.subsec_nanos());
    quote!(::core::time::Duration::new(#seconds, #nanoseconds))
}

pub fn optional(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}
