//! The values of a statement on the hot path: bound, or else written into it.

use sqlx::Postgres;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;

#[derive(Clone, Copy)]
pub(super) enum Parameter<'v> {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'v str),
    Ints(&'v [i64]),
    Texts(&'v [String]),
}

pub(super) fn bound<'v>(
    sql: &'static str,
    parameters: &[Parameter<'v>],
) -> Query<'v, Postgres, PgArguments> {
    parameters.iter().fold(sqlx::query(sql), |query, parameter| match *parameter {
        Parameter::Bool(value) => query.bind(value),
        Parameter::Int(value) => query.bind(value),
        Parameter::Float(value) => query.bind(value),
        Parameter::Text(value) => query.bind(value),
        Parameter::Ints(values) => query.bind(values),
        Parameter::Texts(values) => query.bind(values),
    })
}

/// With literals for `$1` to `$9`, as a message of several statements takes no parameters.
pub(super) fn written_out(sql: &'static str, parameters: &[Parameter<'_>]) -> String {
    let mut pieces = sql.split('$');
    let mut written = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let place = piece.get(..1).and_then(|digit| digit.parse::<usize>().ok()?.checked_sub(1));
        match place.and_then(|place| parameters.get(place)) {
            Some(parameter) => written.extend([&parameter.literal(), &piece[1..]]),
            None => written.extend(["$", piece]),
        }
    }
    written
}

impl Parameter<'_> {
    fn literal(&self) -> String {
        match *self {
            Self::Bool(value) => value.to_string(),
            Self::Int(value) => format!("'{value}'::bigint"),
            Self::Float(value) => format!("'{value}'::float8"),
            Self::Text(value) => quoted(value),
            Self::Ints(values) => {
                let list = serde_json::Value::from(values).to_string();
                format!("'{{{}}}'::bigint[]", list.trim_matches(['[', ']']))
            }
            Self::Texts(values) => {
                let values: Vec<String> = values.iter().map(|value| quoted(value)).collect();
                format!("ARRAY[{}]::text[]", values.join(","))
            }
        }
    }
}

/// It reads the same under any `standard_conforming_strings`. NUL, which no text holds, is left out.
fn quoted(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''").replace('\0', ""))
}

#[cfg(test)]
mod tests {
    use super::Parameter::*;
    use super::*;

    #[test]
    fn text_cannot_end_its_literal_or_name_a_parameter() {
        let parameters =
            [Text("it's \\'; $2\0"), Ints(&[1, -2]), Texts(&["a'b".into()]), Ints(&[])];
        assert_eq!(
            written_out("f($1, $2, $3, $4, '$')", &parameters),
            r"f(E'it''s \\''; $2', '{1,-2}'::bigint[], ARRAY[E'a''b']::text[], '{}'::bigint[], '$')"
        );
    }
}
