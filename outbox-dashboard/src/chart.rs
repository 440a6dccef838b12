//! Throughput and lag, as bars.

use std::time::Duration;

use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use crate::parts::number;
use outbox_engine::admin::ActivityMinute;
use outbox_engine::phrases::{age, brief};

const BARS: usize = 60;

#[derive(Clone, Copy, Default, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Range {
    #[default]
    Hour,
    Day,
}

impl Range {
    pub fn period(self) -> Duration {
        Duration::from_secs(self.minutes() * 60)
    }

    fn minutes(self) -> u64 {
        if self == Self::Hour { 60 } else { 24 * 60 }
    }
}

/// What happened in the minutes of one bar.
#[derive(Clone, Copy, Default)]
struct Activity {
    done: u64,
    failed: u64,
    lag_ms: u64,
}

fn age_of_ms(ms: u64) -> String {
    age(Duration::from_millis(ms))
}

/// One bar: the heights of its parts from the bottom, each with its colour, and what it means.
struct Bar {
    parts: Vec<(&'static str, u64)>,
    meaning: String,
}

/// `lag_now` is what still waits, which no worker reports while none runs. `address` leads to another range.
pub(super) fn charts(
    minutes: &[ActivityMinute],
    lag_now: Duration,
    range: Range,
    address: impl Fn(Range) -> String,
) -> Markup {
    let step = range.minutes() / BARS as u64;
    let mut periods = [Activity::default(); BARS];
    periods[0].lag_ms = u64::try_from(lag_now.as_millis()).unwrap_or(u64::MAX);
    for minute in minutes {
        let place = usize::try_from(minute.minutes_ago() / step).ok();
        if let Some(period) = place.and_then(|place| periods.get_mut(place)) {
            period.done += minute.done();
            period.failed += minute.failed();
            let lag_ms = u64::try_from(minute.lag().as_millis()).unwrap_or(u64::MAX);
            period.lag_ms = period.lag_ms.max(lag_ms);
        }
    }
    periods.reverse();
    let sum = |of: fn(&Activity) -> u64| number(periods.iter().map(of).sum());
    let work = periods.map(|Activity { done, failed, .. }| Bar {
        parts: vec![("done", done), ("failed", failed)],
        meaning: format!("{} done, {} failed", number(done), number(failed)),
    });
    let lag = periods.map(|Activity { lag_ms, .. }| Bar {
        parts: vec![("lag", lag_ms)],
        meaning: age_of_ms(lag_ms),
    });
    let longest = periods.iter().map(|period| period.lag_ms).max().unwrap_or(0);
    let per = if step == 1 { "minute".into() } else { format!("{step} minutes") };
    html! {
        div.heading {
            h2 { "Activity" }
            nav.switch aria-label="Period" { @for (choice, name) in [(Range::Hour, "Hour"), (Range::Day, "Day")] {
                a href=(address(choice)) aria-current=[(choice == range).then_some("true")] { (name) }
            } }
        }
        div.charts {
            figure.card {
                figcaption {
                    b { "Jobs per " (per) }
                    span.key.done { (sum(|period| period.done)) " done" }
                    span.key.failed { (sum(|period| period.failed)) " failed attempts" }
                }
                (plot(&work, range, 10, number))
            }
            figure.card {
                figcaption { b { "Lag" } span.key.lag { "longest wait " (brief(Duration::from_millis(longest))) } }
                (plot(&lag, range, 10_000, age_of_ms))
            }
        }
    }
}

/// The scale ends at a round multiple of `least`.
fn plot(bars: &[Bar], range: Range, least: u64, label: fn(u64) -> String) -> Markup {
    let height = |bar: &Bar| bar.parts.iter().map(|(_, part)| part).sum::<u64>();
    let tallest = bars.iter().map(height).max().unwrap_or(0).max(least);
    let unit = 2 * 10_u64.pow(tallest.ilog10() - 1).max(least / 10);
    let top = tallest.div_ceil(unit) * unit;
    let share = |value: u64| value as f64 * 100.0 / top as f64;
    html! {
        div.plot {
            div.scale { span { (label(top)) } span { (label(top / 2)) } span { (label(0)) } }
            svg viewBox="0 0 600 100" preserveAspectRatio="none" role="img" aria-label={ "Bars of up to " (label(tallest)) } {
                path.grid d="M0 0H600M0 50H600M0 100H600" {}
                @for (place, bar) in bars.iter().enumerate().filter(|(_, bar)| height(bar) > 0) { g {
                    title { (bar.meaning) }
                    @for (index, (colour, part)) in bar.parts.iter().enumerate() {
                        @let reach: u64 = bar.parts[..=index].iter().map(|(_, part)| part).sum();
                        rect.(colour) x=(place * 10 + 1) width="8" y=(format!("{:.1}", 100.0 - share(reach)))
                            height=(format!("{:.1}", share(*part))) {}
                    }
                } }
            }
            div.times { span { (if range == Range::Hour { "an hour ago" } else { "a day ago" }) } span { "now" } }
        }
    }
}
