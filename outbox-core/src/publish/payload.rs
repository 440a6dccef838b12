//! The JSON of an event or of a process's state, refused as soon as it passes a limit.

use std::io::{self, Write};

use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::ser::Formatter;

use super::finite::FiniteFloats;

/// Below the 128 levels at which serde_json stops decoding.
const MAX_DEPTH: usize = 100;

/// The size that one kind of value may have, and what to say past a limit.
struct Limits {
    max_bytes: usize,
    too_large: &'static str,
    too_deep: &'static str,
}

const PAYLOAD: Limits = Limits {
    max_bytes: 8 << 20,
    too_large: "the payload is larger than the limit of 8 MiB",
    too_deep: "the payload is nested deeper than the limit of 100 levels",
};

const STATE: Limits = Limits {
    max_bytes: 1 << 20,
    too_large: "its state is larger than the limit of 1 MiB",
    too_deep: "its state is nested deeper than the limit of 100 levels",
};

pub(super) fn encode<T: Serialize>(value: &T) -> Result<String, String> {
    encode_within(value, &PAYLOAD)
}

pub(crate) fn encode_state<T: Serialize>(value: &T) -> Result<String, String> {
    encode_within(value, &STATE)
}

fn encode_within<T: Serialize>(value: &T, limits: &'static Limits) -> Result<String, String> {
    let mut json = Bounded(Vec::with_capacity(256), limits);
    value
        .serialize(&mut serde_json::Serializer::with_formatter(&mut json, Depth(0, limits)))
        .map_err(|error| error.to_string())?;
    let json = String::from_utf8(json.0).map_err(|error| error.to_string())?;
    // serde_json writes NaN and infinity as `null`, so only then can one be hiding.
    if json.contains("null") {
        serde_path_to_error::serialize(value, FiniteFloats).map_err(|error| error.to_string())?;
    }
    Ok(json)
}

/// Checks that text is one JSON value within the limits, in linear time and without recursion.
pub(super) fn check(json: &str) -> Result<(), String> {
    if json.len() > PAYLOAD.max_bytes {
        return Err(PAYLOAD.too_large.into());
    }
    if is_too_deep(json) {
        return Err(PAYLOAD.too_deep.into());
    }
    // Skipping a value checks its grammar alone, so huge numbers and lone surrogates pass.
    match serde_json::from_str(json) {
        Ok(IgnoredAny) => Ok(()),
        Err(error) => Err(format!("the payload is not one JSON value: {error}")),
    }
}

fn is_too_deep(json: &str) -> bool {
    let (mut bytes, mut depth, mut in_string) = (json.bytes(), 0_usize, false);
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) if depth == MAX_DEPTH => return true,
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

struct Bounded(Vec<u8>, &'static Limits);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > self.1.max_bytes {
            return Err(io::Error::other(self.1.too_large));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Depth(usize, &'static Limits);

impl Depth {
    fn open<W: Write + ?Sized>(&mut self, writer: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.0 += 1;
        if self.0 > MAX_DEPTH {
            return Err(io::Error::other(self.1.too_deep));
        }
        writer.write_all(bracket)
    }

    fn close<W: Write + ?Sized>(&mut self, writer: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.0 -= 1;
        writer.write_all(bracket)
    }
}

impl Formatter for Depth {
    fn begin_array<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b"[")
    }

    fn end_array<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b"]")
    }

    fn begin_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b"{")
    }

    fn end_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b"}")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_limits_are_exact() {
        let nested = |levels| (0..levels).fold(json!(0), |inner, _| Value::Array(vec![inner]));
        assert!(encode(&nested(100)).is_ok());
        assert!(encode(&nested(101)).unwrap_err().contains("100 levels"));

        assert!(encode(&"x".repeat(PAYLOAD.max_bytes - 2)).is_ok());
        assert!(encode(&"x".repeat(PAYLOAD.max_bytes - 1)).unwrap_err().contains("8 MiB"));
    }

    #[test]
    fn a_float_that_json_cannot_hold_is_refused_by_its_path() {
        #[derive(Serialize)]
        struct Prices {
            absent: Option<f64>,
            list: Vec<Option<f32>>,
        }
        let prices = |last| Prices { absent: None, list: vec![Some(1.0), Some(last)] };
        assert_eq!(encode(&prices(-0.0)).unwrap(), r#"{"absent":null,"list":[1.0,-0.0]}"#);
        assert_eq!(encode(&prices(f32::NAN)).unwrap_err(), "list[1]: JSON cannot hold NaN");
        assert_eq!(encode(&f64::INFINITY).unwrap_err(), "JSON cannot hold infinity");
    }
}
