//! Numbers and stored text, for people to read.

use crate::store::duration;

pub(crate) fn counted(count: impl Into<i128>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// In its two largest units, and no finer than seconds.
pub(crate) fn age(ms: i64) -> String {
    let whole = humantime::format_duration(duration(ms / 1000 * 1000)).to_string();
    whole.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// Indented if it is JSON of a modest size. Its numbers keep every digit.
#[cfg(any(feature = "cli", feature = "dashboard"))]
pub(crate) fn readable_json(text: &str) -> String {
    // Parsing refuses deep nesting, whose indentation would dwarf the text.
    if text.len() <= 1 << 20 && serde_json::from_str::<serde_json::Value>(text).is_ok() {
        jsonformat::format(text, jsonformat::Indentation::TwoSpace).trim_end().to_owned()
    } else {
        text.to_owned()
    }
}

/// Whether a character would be invisible on a page, or turn the text around it backwards.
pub(crate) fn is_deceptive(character: char) -> bool {
    character.is_control() && !character.is_ascii_whitespace()
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
