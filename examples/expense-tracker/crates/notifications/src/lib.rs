//! Tells the user about budget alerts. Each channel is a handler of its own, so a mail server that
//! is down neither delays nor repeats the notification in the app.

pub mod email;
pub mod in_app;
mod mailer;

use budgets::ThresholdReached;

pub use mailer::Mailer;

/// This module's tables.
pub const SCHEMA: &str = include_str!("schema.sql");

fn wording(ThresholdReached { category, percent, spent, limit }: &ThresholdReached) -> String {
    format!("{category} reached {percent}% of its budget: {spent} of {limit}")
}
