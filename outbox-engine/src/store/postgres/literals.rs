//! Values as SQL literals.
//!
//! A statement of the hot path travels in one message with the settings of its transaction, and such
//! a message takes no parameters.

/// It reads the same under any `standard_conforming_strings`. NUL, which no text holds, is left out.
pub(super) fn text(value: &str) -> String {
    format!("E'{}'", value.replace('\\', r"\\").replace('\'', "''").replace('\0', ""))
}

pub(super) fn bigints(values: &[i64]) -> String {
    let list = serde_json::Value::from(values).to_string();
    format!("'{{{}}}'::bigint[]", list.trim_matches(['[', ']']))
}

pub(super) fn texts(values: &[String]) -> String {
    let values: Vec<String> = values.iter().map(|value| text(value)).collect();
    format!("ARRAY[{}]::text[]", values.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_end_its_literal() {
        assert_eq!(text("it's \\'; --\0"), r"E'it''s \\''; --'");
        assert_eq!(texts(&["a'b".into(), "é".into()]), "ARRAY[E'a''b',E'é']::text[]");
        assert_eq!([bigints(&[]), bigints(&[1, -2])], ["'{}'::bigint[]", "'{1,-2}'::bigint[]"]);
    }
}
