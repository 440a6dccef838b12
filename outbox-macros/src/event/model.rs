use proc_macro2::Ident;
use syn::{
    Attribute, Data, DeriveInput, Error, Fields, GenericArgument, Member, PathArguments, Result,
    Type,
};

use super::attr::{self, Options, Role};

pub struct Event<'a> {
    pub item: &'a DeriveInput,
    pub options: Options,
    pub shapes: Vec<Shape<'a>>,
}

/// A struct, or one variant of an enum.
pub struct Shape<'a> {
    pub variant: Option<&'a Ident>,
    /// A `#[domain_event]` on the variant itself.
    pub stray_attribute: Option<&'a Attribute>,
    pub keys: Vec<Marked<'a>>,
    pub tenants: Vec<Marked<'a>>,
}

/// A field marked `#[domain_event(key)]` or `#[domain_event(tenant)]`.
pub struct Marked<'a> {
    pub marker: &'a Attribute,
    pub member: Member,
    pub ty: &'a Type,
}

impl<'a> Marked<'a> {
    /// `T`, if its type is written `Option<T>`. No trait can tell: `Option` may yet get `Display`.
    pub fn optional(&self) -> Option<&'a Type> {
        let mut ty = self.ty;
        // A type that came through `macro_rules!` is in a group.
        while let Type::Group(group) = ty {
            ty = &group.elem;
        }
        let Type::Path(path) = ty else { return None };
        let last = path.path.segments.last().filter(|last| last.ident == "Option")?;
        let PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
        match arguments.args.first()? {
            GenericArgument::Type(held) => Some(held),
            _ => None,
        }
    }
}

impl<'a> Event<'a> {
    pub fn read(item: &'a DeriveInput) -> Result<Self> {
        let shapes = match &item.data {
            Data::Struct(data) => vec![Shape::read(None, &[], &data.fields)?],
            Data::Enum(data) => data
                .variants
                .iter()
                .map(|variant| Shape::read(Some(&variant.ident), &variant.attrs, &variant.fields))
                .collect::<Result<_>>()?,
            Data::Union(data) => {
                let message = "a union cannot be an event: use a struct or an enum";
                return Err(Error::new(data.union_token.span, message));
            }
        };
        Ok(Self { item, options: Options::read(&item.ident, &item.attrs)?, shapes })
    }
}

impl<'a> Shape<'a> {
    fn read(
        variant: Option<&'a Ident>,
        attributes: &'a [Attribute],
        fields: &'a Fields,
    ) -> Result<Self> {
        let (mut keys, mut tenants) = (Vec::new(), Vec::new());
        for (field, member) in fields.iter().zip(fields.members()) {
            let Some(marker) = attr::find(&field.attrs)? else { continue };
            for role in attr::roles(marker)? {
                let marked = Marked { marker, member: member.clone(), ty: &field.ty };
                match role {
                    Role::Key => keys.push(marked),
                    Role::Tenant => tenants.push(marked),
                }
            }
        }
        Ok(Self { variant, stray_attribute: attr::find(attributes)?, keys, tenants })
    }
}
