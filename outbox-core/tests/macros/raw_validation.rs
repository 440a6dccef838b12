//! Which types and payloads `publish_raw` takes.

use outbox_core::engine_api::check_raw;

const MAX_BYTES: usize = 8 << 20;

fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}

fn text_of(bytes: usize) -> String {
    format!("\"{}\"", "x".repeat(bytes - 2))
}

#[test]
fn any_json_text_within_the_limits_passes() {
    for payload in [
        "null",
        " \t\r\n-0.0 ",
        "1e999999999999999999999",
        &"9".repeat(5000),
        r#"{"\ud800": "\udc00\u0000", "a": 1, "a": 2}"#,
        &nested(100),
        &format!("[{0},{0}]", nested(99)),
        &format!(r#"["\"{}"]"#, "[{".repeat(200)),
        &text_of(MAX_BYTES),
    ] {
        assert_eq!(check_raw("a", payload), Ok(()), "{payload:.40}");
    }
}

#[test]
fn what_is_not_one_json_value_is_refused() {
    for payload in [
        "",
        " ",
        "{",
        "]",
        "[}",
        "1 2",
        "{}{}",
        "[1,]",
        r#"{"a":1,}"#,
        "{1:2}",
        "NaN",
        "01",
        "1.",
        "+1",
        "'a'",
        "\"\0\"",
        "\"\n\"",
        r#""\x""#,
        r#""\u12""#,
        "\"\\",
        "\u{feff}{}",
        "{}\0",
    ] {
        let reason = check_raw("a", payload).expect_err(payload);
        assert!(reason.starts_with("the payload is not one JSON value: "), "{payload}: {reason}");
    }
}

#[test]
fn a_payload_over_a_limit_is_refused() {
    for (payload, limit) in [
        (text_of(MAX_BYTES + 1), "8 MiB"),
        (nested(101), "100 levels"),
        (nested(MAX_BYTES / 2), "100 levels"),
        (r#"{"a":"#.repeat(101) + "1" + &"}".repeat(101), "100 levels"),
        (format!(r#"["]\\",{}]"#, nested(100)), "100 levels"),
    ] {
        let reason = check_raw("a", &payload).unwrap_err();
        assert!(reason.contains(limit), "{payload:.40}: {reason}");
    }
}

#[test]
fn each_flaw_of_a_type_is_named() {
    for name in ["a", "com.acme:Größe geändert/v1", "outbox.a", &"x".repeat(512)] {
        assert_eq!(check_raw(name, "1"), Ok(()), "{name}");
    }
    for (name, flaw) in [
        ("", "is empty"),
        (&*"é".repeat(257), "514 bytes"),
        ("a\0b", "control character '\\0'"),
        ("a\u{9b}b", "control character"),
        (" a", "space"),
        ("a\u{a0}", "space"),
        ("*", "pattern"),
        ("order.*", "pattern"),
        ("outbox:tick", "reserved"),
    ] {
        let reason = check_raw(name, "1").expect_err(name);
        assert!(reason.contains(flaw), "{name:?}: {reason}");
    }
}
