//! Tests that need a clock to start from, which the rules themselves may not read.

mod look_ahead;
