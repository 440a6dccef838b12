//! Publishing in the transactions of other database libraries.
//!
//! In each module, `publish` is the recipe to copy, and `save` shows it beside a business write.

pub mod with_diesel;
pub mod with_sea_orm;
pub mod with_tokio_postgres;
