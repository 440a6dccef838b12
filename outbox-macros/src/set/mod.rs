//! `#[derive(EventSet)]`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::{Data, DeriveInput, Error, Fields, Result, Type, Variant};

use crate::check::check;

pub fn derive(item: TokenStream) -> TokenStream {
    match syn::parse2(item) {
        Ok(item) => match members(&item) {
            Ok(members) => implementation(&item, &members),
            Err(error) => fallback(&item, &error),
        },
        Err(error) => error.into_compile_error(),
    }
}

fn members(item: &DeriveInput) -> Result<Vec<(&Ident, &Type)>> {
    if !item.generics.params.is_empty() {
        return Err(Error::new_spanned(&item.generics, "an event set cannot be generic"));
    }
    match &item.data {
        Data::Enum(data) if !data.variants.is_empty() => data.variants.iter().map(member).collect(),
        _ => {
            let message = "an event set is an enum with a variant for each event, \
                           as in `Placed(OrderPlaced)`";
            Err(Error::new(item.ident.span(), message))
        }
    }
}

fn member(Variant { ident, fields, .. }: &Variant) -> Result<(&Ident, &Type)> {
    match fields {
        Fields::Unnamed(fields) if fields.unnamed.len() == 1 => Ok((ident, &fields.unnamed[0].ty)),
        _ => {
            let message = format!("each variant holds one event: write `{ident}(ItsEvent)`");
            Err(Error::new(ident.span(), message))
        }
    }
}

fn implementation(item: &DeriveInput, members: &[(&Ident, &Type)]) -> TokenStream {
    let event = Ident::new("event", Span::mixed_site());
    let readable = |ty| quote!(<#ty as ::outbox_core::__private::Readable>);
    let types: Vec<_> =
        members.iter().map(|(_, ty)| readable(ty)).map(|ty| quote!(#ty::TYPE)).collect();
    let arms = members.iter().map(|(variant, ty)| {
        let ty = readable(ty);
        quote! {
            if #event.event_type == #ty::TYPE.name {
                return #ty::read(#event).map(Self::#variant);
            }
        }
    });
    let checks = members.iter().enumerate().map(|(place, (_, ty))| {
        let (own, earlier) = (&types[place], &types[..place]);
        check("new_in_set", ty, &quote!(#own, &[#(#earlier),*]))
    });
    let mut output = subscribable(item, &quote!(#(#types),*), &event, &quote!(#(#arms)*));
    output.extend(quote!(#[allow(deprecated)] const _: () = { #(#checks)* };));
    output
}

/// The error, and an implementation whose empty name a handler's check lets pass.
fn fallback(item: &DeriveInput, error: &Error) -> TokenStream {
    let unnamed = quote!(::outbox_core::__private::EventType { name: "", version: 1 });
    let event = Ident::new("_event", Span::mixed_site());
    let mut output = error.to_compile_error();
    output.extend(subscribable(item, &unnamed, &event, &TokenStream::new()));
    output
}

fn subscribable(
    item: &DeriveInput,
    types: &TokenStream,
    event: &Ident,
    arms: &TokenStream,
) -> TokenStream {
    let (set, private) = (&item.ident, quote!(::outbox_core::__private));
    let (parameters, arguments, bounds) = item.generics.split_for_impl();
    quote! {
        #[automatically_derived]
        #[allow(deprecated)]
        impl #parameters #private::Subscribable for #set #arguments #bounds {
            const EVENT_TYPES: &'static [#private::EventType] = &[#types];

            fn decode(
                #event: &#private::StoredEvent,
            ) -> ::core::result::Result<Self, ::outbox_core::HandlerError> {
                #arms
                ::core::result::Result::Err(
                    ::outbox_core::HandlerError::unrecoverable("the event is not in the handler's set"),
                )
            }
        }
    }
}
