use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::{DeriveInput, Error, Generics, LitStr, Type, parse_quote};

use super::attr::Options;
use super::model::{Event, Marked, Shape};
use crate::check::{check, ends};
use crate::private::Private;

pub fn implementation(event: &Event<'_>) -> TokenStream {
    let Options { name, version, upgrade_from, private, .. } = &event.options;
    let key = if keys(event).next().is_some() {
        let arms = event.shapes.iter().map(|shape| key_arm(private, shape));
        quote!(match self { #(#arms,)* })
    } else {
        quote!(::core::option::Option::None)
    };
    let (generics, tenant) = (bounded_generics(event), tenant_field(event));
    let mut output = impls(&event.item.ident, &generics, &event.options, &key, tenant);
    if let Some(older) = upgrade_from {
        let older_type = quote!(<#older as #private::Readable>::TYPE);
        let check =
            check(private, "previous_version", older, &quote!(#older_type, #name, #version));
        output.extend(quote!(#[allow(deprecated)] const _: () = { #check };));
    }
    output.extend(record(&event.item.ident, &event.options));
    private.scope(output)
}

/// What the catalog knows of the type.
fn record(ty: &Ident, options: &Options) -> TokenStream {
    let Options { name, version, upgrade_from, schema, private, .. } = options;
    let upgrades = upgrade_from.is_some();
    let schema = match schema {
        Some(word) => {
            // A missing schema is reported at the type, so that is put on the word that asks for one.
            let mut ty = ty.clone();
            ty.set_span(ty.span().located_at(word.span()));
            quote!(::core::option::Option::Some(<#ty as #private::HasSchema>::schema))
        }
        None => quote!(::core::option::Option::None),
    };
    quote! {
        #[allow(deprecated)]
        const _: () = {
            #private::inventory::submit! {
                #private::EventRecord {
                    name: #name,
                    version: #version,
                    upgrades: #upgrades,
                    rust_type: ::core::concat!(::core::module_path!(), "::", ::core::stringify!(#ty)),
                    schema: #schema,
                }
            }
        };
    }
}

/// The error, and an implementation anyway, so that uses of the type add no errors of their own.
/// A handler's check of the event name lets the empty name pass.
pub fn fallback(item: &DeriveInput, error: &Error) -> TokenStream {
    let mut output = error.to_compile_error();
    let no_key = quote!(::core::option::Option::None);
    let name = LitStr::new("", Span::call_site());
    let private = Private::recover(&item.attrs, "domain_event");
    let options = Options { private, ..Options::defaults(name) };
    let impls = impls(&item.ident, &item.generics, &options, &no_key, None);
    output.extend(options.private.scope(impls));
    output
}

fn keys<'a>(event: &'a Event<'_>) -> impl Iterator<Item = &'a Marked<'a>> {
    event.shapes.iter().flat_map(|shape| &shape.keys)
}

fn tenants<'a>(event: &'a Event<'_>) -> impl Iterator<Item = &'a Marked<'a>> {
    event.shapes.iter().flat_map(|shape| &shape.tenants)
}

fn path_of(shape: &Shape<'_>) -> TokenStream {
    shape.variant.map_or_else(|| quote!(Self), |variant| quote!(Self::#variant))
}

fn key_arm(private: &Private, shape: &Shape<'_>) -> TokenStream {
    let path = path_of(shape);
    let Some(Marked { member, ty, .. }) = shape.keys.first() else {
        return quote!(#path { .. } => ::core::option::Option::None);
    };
    let value = Ident::new("ordering_key", Span::mixed_site());
    quote! {
        #path { #member: #value, .. } => ::core::option::Option::Some(
            <#ty as #private::OrderingKey>::text(#value)
        )
    }
}

/// `Derived::tenant_field`, if any field is marked.
fn tenant_field(event: &Event<'_>) -> Option<TokenStream> {
    tenants(event).next()?;
    let arms = event.shapes.iter().map(|shape| tenant_arm(&event.options.private, shape));
    let value = Ident::new("event", Span::mixed_site());
    Some(quote! {
        fn tenant_field(#value: &Self) -> ::core::option::Option<::std::string::String> {
            match #value { #(#arms,)* }
        }
    })
}

fn tenant_arm(private: &Private, shape: &Shape<'_>) -> TokenStream {
    let path = path_of(shape);
    let Some(field @ Marked { member, ty, .. }) = shape.tenants.first() else {
        return quote!(#path { .. } => ::core::option::Option::None);
    };
    let value = Ident::new("tenant", Span::mixed_site());
    let text = match field.optional() {
        Some(held) => {
            // Passing the function itself to `map` would report a wrong type twice.
            let text = quote!(<#held as #private::TenantField>::text(#value));
            quote!(::core::option::Option::as_ref(#value).map(|#value| #text))
        }
        None => quote!(::core::option::Option::Some(<#ty as #private::TenantField>::text(#value))),
    };
    quote!(#path { #member: #value, .. } => #text)
}

fn bounded_generics(event: &Event<'_>) -> Generics {
    let mut generics = event.item.generics.clone();
    if generics.type_params().next().is_some() {
        let tenants = tenants(event).map(|field| field.optional().unwrap_or(field.ty));
        for ty in keys(event).map(|field| field.ty).chain(tenants) {
            generics.make_where_clause().predicates.push(parse_quote!(#ty: ::core::fmt::Display));
        }
    }
    generics
}

fn upgrade(private: &Private, older: &Type) -> TokenStream {
    let event = Ident::new("event", Span::mixed_site());
    // A missing conversion is reported at `Self`, so that is put on the older type's name.
    let newer = Ident::new("Self", ends(older).0);
    quote! {
        fn upgrade(
            #event: &#private::StoredEvent,
        ) -> ::core::option::Option<::core::result::Result<Self, #private::HandlerError>> {
            ::core::option::Option::Some(
                <#older as #private::Readable>::read(#event)
                    .and_then(<#newer as #private::UpgradeFrom<#older>>::upgrade),
            )
        }
    }
}

fn impls(
    ty: &Ident,
    generics: &Generics,
    options: &Options,
    key: &TokenStream,
    tenant_field: Option<TokenStream>,
) -> TokenStream {
    let Options { name, allow_unhandled, version, upgrade_from, private, .. } = options;
    let upgrade = upgrade_from.as_ref().map(|older| upgrade(private, older));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    quote! {
        #[automatically_derived]
        #[allow(deprecated)]
        impl #parameters #private::DomainEvent for #ty #arguments #bounds {
            const NAME: &'static ::core::primitive::str = #name;
            const VERSION: ::core::primitive::u32 = #version;

            fn ordering_key(&self) -> ::core::option::Option<::std::string::String> {
                #key
            }
        }

        #[automatically_derived]
        #[allow(deprecated)]
        impl #parameters #private::Derived for #ty #arguments #bounds {
            const ALLOW_UNHANDLED: ::core::primitive::bool = #allow_unhandled;

            #tenant_field

            #upgrade
        }
    }
}
