//! Values that are checked when they are made, so that no use case meets a bad one.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, ensure};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A sum of money from 0.01 to 1,000,000,000. In JSON it is a string, so no float ever holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Amount(Decimal);

impl Amount {
    /// Reads a stored amount.
    pub fn from_cents(cents: i64) -> Result<Self> {
        Self::new(Decimal::new(cents, 2))
    }

    /// The amount as it is stored.
    pub fn cents(self) -> i64 {
        // `new` fixes the scale at two and bounds the value.
        self.0.mantissa() as i64
    }

    /// The amount as a number.
    pub fn decimal(self) -> Decimal {
        self.0
    }

    fn new(mut value: Decimal) -> Result<Self> {
        ensure!(value > Decimal::ZERO, "an amount must be more than zero");
        ensure!(value <= Decimal::from(1_000_000_000), "an amount must be at most 1000000000");
        ensure!(value.normalize().scale() <= 2, "an amount has at most two decimal places");
        value.rescale(2);
        Ok(Self(value))
    }
}

impl FromStr for Amount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let value = Decimal::from_str_exact(text)
            .map_err(|_| anyhow!("an amount is a decimal number, such as \"9.99\""))?;
        Self::new(value)
    }
}

/// What money is spent on: one line of 1 to 64 characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Category(String);

impl Category {
    /// The category's name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Category {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = one_line("a category", text, 64)?;
        ensure!(!name.is_empty(), "a category must not be empty");
        Ok(Self(name))
    }
}

/// A note on a transaction: one line of up to 200 characters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Description(String);

impl Description {
    /// The note's text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Description {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        one_line("a description", text, 200).map(Self)
    }
}

fn one_line(what: &str, text: &str, longest: usize) -> Result<String> {
    let text = text.trim();
    ensure!(text.chars().count() <= longest, "{what} has at most {longest} characters");
    ensure!(!text.contains(char::is_control), "{what} must not hold control characters");
    Ok(text.to_owned())
}

macro_rules! convert_as_text {
    ($($value:ty),+) => {$(
        impl TryFrom<String> for $value {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                text.parse()
            }
        }

        impl fmt::Display for $value {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    )+};
}

convert_as_text!(Amount, Category, Description);
