//! Declares public result types. Fields keep the form that SQL and JSON have, and getters convert them.

use std::time::{Duration, SystemTime};

use outbox_core::Priority;

use crate::convert::duration;
use crate::store::moment::Moment;
use crate::store::priority::StoredPriority;

/// A struct with private fields. A field written `name: Stored => Shown` gets a public getter.
macro_rules! record {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident {$(
            $(#[doc = $doc:literal])*
            $(#[serde $serde:tt])*
            $field:ident: $stored:ty $(=> $shown:ty)?,
        )*}
    ) => {
        $(#[$attribute])*
        pub struct $name {
            $($(#[serde $serde])* pub(super) $field: $stored,)*
        }

        impl $name {
            $(record!(@getter $(#[doc = $doc])* $field $(=> $shown)?);)*
        }
    };
    (@getter $(#[doc = $doc:literal])* $field:ident) => {};
    (@getter $(#[doc = $doc:literal])* $field:ident => $shown:ty) => {
        $(#[doc = $doc])*
        pub fn $field(&self) -> $shown {
            super::record::View::view(&self.$field)
        }
    };
}
pub(super) use record;

/// An enum whose variants display and serialize as fixed words.
macro_rules! states {
    (
        $(#[$attribute:meta])*
        pub enum $name:ident { $($(#[$variant_attribute:meta])* $variant:ident = $word:literal,)* }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize, serde::Serialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_attribute])* #[serde(rename = $word)] $variant,)*
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(match self { $(Self::$variant => $word,)* })
            }
        }
    };
}
pub(super) use states;

/// How a getter shows a stored field.
pub(super) trait View<'a, Shown> {
    fn view(&'a self) -> Shown;
}

impl<T: Copy> View<'_, T> for T {
    fn view(&self) -> T {
        *self
    }
}

impl<'a, T> View<'a, &'a T> for T {
    fn view(&'a self) -> &'a T {
        self
    }
}

impl<'a, T> View<'a, &'a [T]> for Vec<T> {
    fn view(&'a self) -> &'a [T] {
        self
    }
}

macro_rules! views {
    ($($value:ident: $stored:ty => $shown:ty = $conversion:expr;)*) => {$(
        impl<'a> View<'a, $shown> for $stored {
            fn view(&'a self) -> $shown {
                let $value = self;
                $conversion
            }
        }
    )*};
}

views! {
    text: String => &'a str = text;
    text: Option<String> => Option<&'a str> = text.as_deref();
    count: i64 => u64 = to_u64(*count);
    ms: i64 => Duration = duration(*ms);
    ms: Option<i64> => Option<Duration> = ms.map(duration);
    priority: StoredPriority => Priority = priority.get();
    time: Moment => SystemTime = time.time();
    time: Option<Moment> => Option<SystemTime> = time.map(Moment::time);
}

pub(super) fn to_u64(count: i64) -> u64 {
    u64::try_from(count).unwrap_or(0)
}
