//! Numbers and stored text, for people to read. The commands and the dashboard share these with the
//! engine's own messages, so that all three word things alike.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use outbox_core::Priority;

/// A number and its noun, in the plural unless the number is one.
pub fn counted(count: impl Into<i128>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// In its two largest units, and no finer than seconds.
pub fn age(age: Duration) -> String {
    let whole = humantime::format_duration(Duration::from_secs(age.as_secs())).to_string();
    whole.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// A short time, to three figures or so.
pub fn brief(time: Duration) -> String {
    match time.as_secs_f64() {
        _ if time.is_zero() => "0s".to_owned(),
        ..0.01 => format!("{:.1}ms", time.as_secs_f64() * 1000.0),
        ..1.0 => format!("{}ms", time.as_millis()),
        ..10.0 => format!("{:.1}s", time.as_secs_f64()),
        _ => age(time),
    }
}

/// A duration as people type it, such as `2h`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // humantime panics when a sum of parts reaches 2^64 seconds, which takes a very long number.
    if text.split(|character: char| !character.is_ascii_digit()).any(|digits| digits.len() > 10)
        || text.len() > 40
    {
        return Err("that is too long a time".into());
    }
    humantime::parse_duration(text.trim())
        .map_err(|error| format!("{error}; write it like 500ms, 2s or 7d"))
}

/// How long ago something was, from a duration or from a time in UTC as pages and logs show it.
pub fn parse_age(text: &str) -> Result<Duration, String> {
    let time = text.trim().trim_end_matches(" UTC");
    if !time.contains('-') {
        return parse_duration(time.trim_end_matches(" ago"))
            .map_err(|flaw| format!("{flaw}, or in UTC like 2026-01-31 03:00"));
    }
    // A day or a minute stands for its start.
    let mut completed = ["", ":00", " 00:00:00"].into_iter().map(|rest| format!("{time}{rest}"));
    let time = completed.find_map(|time| humantime::parse_rfc3339_weak(&time).ok());
    let time =
        time.ok_or("write how long ago, like 2h, or a time in UTC, like 2026-01-31 03:00")?;
    Ok(SystemTime::now().duration_since(time).unwrap_or_default())
}

/// Without the quotes, the comma and the space that come along when it is copied from JSON or a log.
pub fn unquoted(text: &str) -> &str {
    text.trim_matches(|character: char| {
        character.is_whitespace() || "\"'`“”‘’,".contains(character)
    })
}

/// The rate that has this time between two starts, as in `10/s`, to two decimals.
pub fn rate(step: Duration) -> String {
    let count = |seconds: f64| (seconds / step.as_secs_f64() * 100.0).round() / 100.0;
    let units = [(1.0, "s"), (60.0, "m"), (3600.0, "h")];
    let unit = units.into_iter().find(|&(seconds, _)| count(seconds) >= 1.0);
    let (seconds, name) = unit.unwrap_or((86_400.0, "d"));
    format!("{}/{name}", count(seconds))
}

/// As RFC 3339 with milliseconds, within the years that it can write.
pub fn timestamp(time: SystemTime) -> String {
    let end_of_9999 = UNIX_EPOCH + Duration::from_millis(253_402_300_799_999);
    humantime::format_rfc3339_millis(time.clamp(UNIX_EPOCH, end_of_9999)).to_string()
}

/// A priority's name in text and in JSON.
pub fn priority_name(priority: Priority) -> &'static str {
    match priority {
        Priority::High => "high",
        Priority::Low => "low",
        _ => "normal",
    }
}

/// Its name, unless it is the default and so not worth showing.
pub fn unusual_priority(priority: Priority) -> Option<&'static str> {
    (priority != Priority::Normal).then(|| priority_name(priority))
}

/// The server's own message, without sqlx's preamble and the line of the server's source.
pub fn database_error(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().to_owned())
}

/// Indented if it is JSON of a modest size. Its numbers keep every digit.
#[cfg(feature = "readable-json")]
pub fn readable_json(text: &str) -> String {
    // Parsing refuses deep nesting, whose indentation would dwarf the text.
    if text.len() <= 1 << 20 && serde_json::from_str::<serde_json::Value>(text).is_ok() {
        jsonformat::format(text, jsonformat::Indentation::TwoSpace).trim_end().to_owned()
    } else {
        text.to_owned()
    }
}

/// Whether a character would be invisible on a page, or turn the text around it backwards.
pub fn is_deceptive(character: char) -> bool {
    character.is_control() && !character.is_ascii_whitespace()
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
