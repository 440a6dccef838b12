//! A type of the user's is only ever named as `<Type as Trait>::ITEM`. If it is the wrong type,
//! every mention raises the same error at the same place, and the compiler prints that once.

use std::time::Duration;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Attribute, Meta, ReturnType};

use super::model::{Handler, conditions};
use super::value::Rate;

pub fn registration(handler: &Handler<'_>) -> TokenStream {
    let allowances = handler.attributes.iter().filter_map(allowance);
    let checks = checks(handler);
    let record = record(handler);
    quote! {
        #(#allowances)*
        const _: () = {
            #checks
            ::outbox_core::__private::inventory::submit! { #record }
        };
    }
}

/// The output repeats the signature's types, so what the function is excused from, it is too.
fn allowance(attribute: &Attribute) -> Option<TokenStream> {
    match &attribute.meta {
        Meta::List(list) if list.path.is_ident("allow") || list.path.is_ident("expect") => {
            let lints = &list.tokens;
            Some(quote!(#[allow(#lints)]))
        }
        meta => meta.path().is_ident("deprecated").then(|| quote!(#[allow(deprecated)])),
    }
}

/// Calls that fail in constant evaluation, each placed on the tokens that it is about.
fn checks(handler: &Handler<'_>) -> TokenStream {
    let Handler { options, event, arguments, .. } = handler;
    let input = quote!(<#event as ::outbox_core::__private::Input>);
    let name = &options.event_name;
    let mut checks = check("event_name", name, &quote!(#name, #input::EVENT_TYPES));
    if let Some(key) = &options.batch_key {
        checks.extend(check("batch_option", key, &quote!(#input::IS_BATCH)));
    }
    if options.id.is_none() {
        checks.extend(check("default_id", handler.name, &path(handler)));
    }
    if arguments.len() > 1 {
        let seen = Ident::new("has_transaction", Span::mixed_site());
        checks.extend(quote!(let mut #seen = false;));
        for argument in arguments {
            let (conditions, ty) = (conditions(argument), &argument.ty);
            let need = quote!(<#ty as ::outbox_core::__private::Argument<'_>>::NEED);
            let check = check("one_transaction", ty, &quote!(#need, &mut #seen));
            checks.extend(quote!(#(#conditions)* #check));
        }
    }
    checks
}

fn check(function: &str, culprit: &impl ToTokens, arguments: &TokenStream) -> TokenStream {
    let (start, end) = ends(culprit);
    let function = Ident::new(function, start);
    let mut call = quote_spanned!(start=> ::outbox_core::__private::check::#function);
    call.extend(quote_spanned!(end=> (#arguments);));
    call
}

/// Stable Rust cannot join spans, but an expression reaches from its first token to its last.
fn ends(tokens: &impl ToTokens) -> (Span, Span) {
    let mut spans = tokens.to_token_stream().into_iter().map(|token| token.span());
    let start = spans.next().unwrap_or_else(Span::call_site);
    (start, spans.last().unwrap_or(start))
}

fn record(handler: &Handler<'_>) -> TokenStream {
    let Handler { options, event, .. } = handler;
    let private = quote!(::outbox_core::__private);
    let name = match &options.id {
        Some(id) => quote!(Given(#id)),
        None => {
            let path = path(handler);
            quote!(Path(#path))
        }
    };
    let (aliases, queue) = (&options.aliases, &options.queue);
    let (attempts, ordered, batch_size) = (options.attempts, options.ordered, options.batch_size);
    let [backoff, timeout, batch_wait] =
        [options.backoff, options.timeout, options.batch_wait].map(duration);
    let concurrency = optional(options.concurrency);
    let rate = optional(options.rate.map(|Rate { count, per }| {
        let per = duration(per);
        quote!(#private::Rate { count: #count, per: #per })
    }));
    let needs = handler.arguments.iter().map(|argument| {
        let (conditions, ty) = (conditions(argument), &argument.ty);
        quote!(#(#conditions)* <#ty as #private::Argument<'_>>::NEED)
    });
    let call = call(handler);
    quote! {
        #private::Handler {
            name: #private::HandlerName::#name,
            aliases: &[#(#aliases),*],
            event_types: <#event as #private::Input>::EVENT_TYPES,
            queue: #queue,
            attempts: #attempts,
            backoff: #backoff,
            timeout: #timeout,
            ordered: #ordered,
            concurrency: #concurrency,
            rate: #rate,
            batch: if <#event as #private::Input>::IS_BATCH {
                ::core::option::Option::Some(#private::Batch { size: #batch_size, wait: #batch_wait })
            } else {
                ::core::option::Option::None
            },
            needs: &[#(#needs),*],
            location: ::core::concat!(::core::file!(), ":", ::core::line!()),
            call: #call,
        }
    }
}

fn call(handler: &Handler<'_>) -> TokenStream {
    let Handler { name, event, arguments, output, .. } = handler;
    let private = quote!(::outbox_core::__private);
    let invocation = Ident::new("invocation", Span::mixed_site());
    let mutable = (!arguments.is_empty()).then(|| quote!(mut));
    let arguments = arguments.iter().map(|argument| {
        let (conditions, ty) = (conditions(argument), &argument.ty);
        quote!(#(#conditions)* <#ty as #private::Argument<'_>>::extract(&mut #invocation)?)
    });
    let arguments = quote!(<#event as #private::Input>::decode(&#invocation)?, #(#arguments),*);

    // A wrong result is reported at the return type, and a future that is not `Send` at the name.
    let (start, end) = match output {
        ReturnType::Type(_, ty) => ends(ty),
        ReturnType::Default => ends(name),
    };
    let mut finish = quote_spanned!(start=> ::outbox_core::__private::Output::);
    finish.extend(quote_spanned!(end=> into_result));
    let future = quote_spanned! {name.span()=>
        ::outbox_core::__private::boxed(#name(#arguments), #finish)
    };
    quote!(|#mutable #invocation| ::core::result::Result::Ok(#future))
}

fn path(handler: &Handler<'_>) -> TokenStream {
    let name = handler.name.to_string();
    quote!(::core::concat!(::core::module_path!(), "::", #name))
}

fn duration(duration: Duration) -> TokenStream {
    let (seconds, nanoseconds) = (duration.as_secs(), duration.subsec_nanos());
    quote!(::core::time::Duration::new(#seconds, #nanoseconds))
}

fn optional(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}
