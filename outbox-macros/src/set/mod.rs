//! `#[derive(EventSet)]`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Attribute, Data, DeriveInput, Error, Fields, Result, Token, Type, Variant};

use crate::check::check;
use crate::option;
use crate::private::Private;

pub fn derive(item: TokenStream) -> TokenStream {
    match syn::parse2(item) {
        Ok(item) => implement(&item).unwrap_or_else(|error| fallback(&item, &error)),
        Err(error) => error.into_compile_error(),
    }
}

fn implement(item: &DeriveInput) -> Result<TokenStream> {
    Ok(implementation(&options(&item.attrs)?, item, &members(item)?))
}

/// Reads `#[event_set(crate = "path")]`, which has no other option.
fn options(attributes: &[Attribute]) -> Result<Private> {
    let mut ours = attributes.iter().filter(|attribute| is_ours(attribute));
    let Some(attribute) = ours.next() else { return Ok(Private::default()) };
    if let Some(second) = ours.next() {
        return Err(Error::new_spanned(second, "`#[event_set]` is given twice: keep one"));
    }
    let malformed =
        || Error::new_spanned(attribute, "write `#[event_set(crate = \"platform::outbox\")]`");
    attribute.meta.require_list().map_err(|_| malformed())?.parse_args_with(
        |input: ParseStream<'_>| {
            let key = Ident::parse_any(input).map_err(|_| malformed())?;
            if key != "crate" {
                return Err(option::unknown(&key, &["crate"]));
            }
            let private = Private::parse(&key, input)?;
            input.parse::<Option<Token![,]>>()?;
            if input.is_empty() { Ok(private) } else { Err(malformed()) }
        },
    )
}

fn is_ours(attribute: &Attribute) -> bool {
    attribute.path().is_ident("event_set")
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

fn member(Variant { attrs, ident, fields, .. }: &Variant) -> Result<(&Ident, &Type)> {
    if let Some(stray) = attrs.iter().find(|attribute| is_ours(attribute)) {
        return Err(Error::new_spanned(stray, "`#[event_set]` goes on the enum: move it there"));
    }
    match fields {
        Fields::Unnamed(fields) if fields.unnamed.len() == 1 => Ok((ident, &fields.unnamed[0].ty)),
        _ => {
            let message = format!("each variant holds one event: write `{ident}(ItsEvent)`");
            Err(Error::new(ident.span(), message))
        }
    }
}

fn implementation(
    private: &Private,
    item: &DeriveInput,
    members: &[(&Ident, &Type)],
) -> TokenStream {
    let event = Ident::new("event", Span::mixed_site());
    let readable = |ty| quote!(<#ty as #private::Readable>);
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
        check(private, "new_in_set", ty, &quote!(#own, &[#(#earlier),*]))
    });
    let mut output = subscribable(private, item, &quote!(#(#types),*), &event, &quote!(#(#arms)*));
    output.extend(quote!(#[allow(deprecated)] const _: () = { #(#checks)* };));
    private.scope(output)
}

/// The error, and an implementation whose empty name a handler's check lets pass.
fn fallback(item: &DeriveInput, error: &Error) -> TokenStream {
    let private = &Private::recover(&item.attrs, "event_set");
    let unnamed = quote!(#private::EventType { name: "", version: 1 });
    let event = Ident::new("_event", Span::mixed_site());
    let mut output = error.to_compile_error();
    output.extend(private.scope(subscribable(
        private,
        item,
        &unnamed,
        &event,
        &TokenStream::new(),
    )));
    output
}

fn subscribable(
    private: &Private,
    item: &DeriveInput,
    types: &TokenStream,
    event: &Ident,
    arms: &TokenStream,
) -> TokenStream {
    let set = &item.ident;
    let (parameters, arguments, bounds) = item.generics.split_for_impl();
    quote! {
        #[automatically_derived]
        #[allow(deprecated)]
        impl #parameters #private::Subscribable for #set #arguments #bounds {
            const EVENT_TYPES: &'static [#private::EventType] = &[#types];

            fn decode(
                #event: &#private::StoredEvent,
            ) -> ::core::result::Result<Self, #private::HandlerError> {
                #arms
                ::core::result::Result::Err(
                    #private::HandlerError::unrecoverable("the event is not in the handler's set"),
                )
            }
        }
    }
}
