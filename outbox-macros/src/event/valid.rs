use syn::{Error, Result};

use super::model::Event;

pub fn check(event: &Event<'_>) -> Result<()> {
    if let Some(word) =
        event.options.schema.as_ref().filter(|_| !event.item.generics.params.is_empty())
    {
        return Err(Error::new(
            word.span(),
            "a generic event has no one schema: remove this option",
        ));
    }
    for shape in &event.shapes {
        if let Some(attribute) = shape.stray_attribute {
            let message = "a variant takes no `#[domain_event]`: the name goes on the enum, \
                           and `key` on a field";
            return Err(Error::new_spanned(attribute, message));
        }
        if let Some(second) = shape.keys.get(1) {
            let message = "an event has one key: remove this one, or join both in one field";
            return Err(Error::new_spanned(second.marker, message));
        }
        if let Some(second) = shape.tenants.get(1) {
            let message = "an event has one tenant: remove this one";
            return Err(Error::new_spanned(second.marker, message));
        }
    }
    Ok(())
}
