//! The field that `by` names, as text. A macro cannot see its type, so the choice between an `Option`
//! and a plain value is left to method lookup, which prefers an inherent method to a trait's.

use std::fmt::Display;

#[diagnostic::on_unimplemented(
    message = "an instance's id is stored as text, and `{Self}` does not implement `Display`",
    label = "cannot be an id",
    note = "name a field such as a `String`, an integer, a UUID or an `Option<…>` of one, or implement `Display`"
)]
#[doc(hidden)]
pub trait InstanceId {
    fn text(&self) -> String;
}

#[diagnostic::do_not_recommend]
impl<T: Display> InstanceId for T {
    fn text(&self) -> String {
        self.to_string()
    }
}

#[doc(hidden)]
pub struct IdField<'e, T>(pub &'e T);

impl<T> IdField<'_, Option<T>> {
    pub fn instance_id(self) -> Option<String>
    where
        T: InstanceId,
    {
        self.0.as_ref().map(InstanceId::text)
    }
}

#[doc(hidden)]
pub trait PlainIdField<T> {
    fn instance_id(self) -> Option<String>
    where
        T: InstanceId;
}

impl<T> PlainIdField<T> for IdField<'_, T> {
    fn instance_id(self) -> Option<String>
    where
        T: InstanceId,
    {
        Some(self.0.text())
    }
}
