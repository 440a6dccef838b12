use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::{DeriveInput, Error, Generics, parse_quote};

use super::model::{Event, Key, Shape};

pub fn implementation(event: &Event<'_>) -> TokenStream {
    let key = if keys(event).next().is_some() {
        let arms = event.shapes.iter().map(key_arm);
        quote!(match self { #(#arms,)* })
    } else {
        quote!(::core::option::Option::None)
    };
    let (name, allow_unhandled) = (event.options.name.value(), event.options.allow_unhandled);
    impls(&event.item.ident, &bounded_generics(event), &name, allow_unhandled, &key)
}

/// The error, and an implementation anyway, so that uses of the type add no errors of their own.
/// A handler's check of the event name lets the empty name pass.
pub fn fallback(item: &DeriveInput, error: &Error) -> TokenStream {
    let mut output = error.to_compile_error();
    let no_key = quote!(::core::option::Option::None);
    output.extend(impls(&item.ident, &item.generics, "", false, &no_key));
    output
}

fn keys<'a>(event: &'a Event<'_>) -> impl Iterator<Item = &'a Key<'a>> {
    event.shapes.iter().flat_map(|shape| &shape.keys)
}

fn key_arm(shape: &Shape<'_>) -> TokenStream {
    let path = shape.variant.map_or_else(|| quote!(Self), |variant| quote!(Self::#variant));
    let Some(Key { member, ty, .. }) = shape.keys.first() else {
        return quote!(#path { .. } => ::core::option::Option::None);
    };
    let value = Ident::new("ordering_key", Span::mixed_site());
    quote! {
        #path { #member: #value, .. } => ::core::option::Option::Some(
            <#ty as ::outbox_core::__private::OrderingKey>::text(#value)
        )
    }
}

fn bounded_generics(event: &Event<'_>) -> Generics {
    let mut generics = event.item.generics.clone();
    if generics.type_params().next().is_some() {
        for Key { ty, .. } in keys(event) {
            generics.make_where_clause().predicates.push(parse_quote!(#ty: ::core::fmt::Display));
        }
    }
    generics
}

fn impls(
    ty: &Ident,
    generics: &Generics,
    name: &str,
    allow_unhandled: bool,
    key: &TokenStream,
) -> TokenStream {
    let (parameters, arguments, bounds) = generics.split_for_impl();
    quote! {
        #[automatically_derived]
        #[allow(deprecated)]
        impl #parameters ::outbox_core::DomainEvent for #ty #arguments #bounds {
            const NAME: &'static ::core::primitive::str = #name;

            fn ordering_key(&self) -> ::core::option::Option<::std::string::String> {
                #key
            }
        }

        #[automatically_derived]
        #[allow(deprecated)]
        impl #parameters ::outbox_core::__private::Derived for #ty #arguments #bounds {
            const ALLOW_UNHANDLED: ::core::primitive::bool = #allow_unhandled;
        }
    }
}
