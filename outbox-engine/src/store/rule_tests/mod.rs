//! Holds both stores to the rules.
