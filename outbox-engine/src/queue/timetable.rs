//! When a schedule ticks. Times are milliseconds since 1970, and there is no I/O here.

use std::iter;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

/// A tick that is later than this was missed.
const ON_TIME_MS: i64 = 60_000;

pub(crate) struct Timetable {
    cron: Cron,
    zone: TimeZone,
}

impl Timetable {
    pub fn new(cron: &str, time_zone: &str) -> Result<Self, String> {
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        Ok(Self {
            cron: parser
                .parse(cron)
                .map_err(|cause| format!("cannot read the schedule {cron:?}: {cause}"))?,
            zone: TimeZone::get(time_zone).map_err(|cause| cause.to_string())?,
        })
    }

    /// Ticks fall on whole seconds.
    fn second_of(&self, time: i64) -> Option<ZonedDateTime> {
        Some(
            Timestamp::from_second(time.div_euclid(1000))
                .ok()?
                .to_zoned_datetime(self.zone.clone()),
        )
    }

    /// `None` if it never ticks again.
    pub fn next_after(&self, time: i64) -> Option<i64> {
        let next = self.cron.find_next_occurrence(&self.second_of(time)?, false).ok()?;
        Some(next.timestamp().as_millisecond())
    }

    /// The ticks after `last_tick` that get a job now: each of the last minute, or else the latest.
    pub fn due(&self, last_tick: i64, now: i64) -> Vec<i64> {
        let mut window = ON_TIME_MS;
        loop {
            let from = last_tick.max(now.saturating_sub(window));
            let ticks = iter::successors(self.next_after(from), |&tick| self.next_after(tick));
            let ticks = ticks.take_while(|&tick| tick <= now);
            let due: Vec<i64> = if window == ON_TIME_MS {
                ticks.collect()
            } else {
                ticks.last().into_iter().collect()
            };
            if !due.is_empty() || from == last_tick {
                return due;
            }
            // Searching only forwards gives one rule for daylight saving, and this keeps it short.
            window = window.saturating_mul(2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> i64 {
        time.parse::<Timestamp>().unwrap().as_millisecond()
    }

    /// The ticks that a worker which looks every half minute makes, as Berlin's clocks show them.
    fn in_berlin(cron: &str, from: &str, until: &str) -> Vec<String> {
        let timetable = Timetable::new(cron, "Europe/Berlin").unwrap();
        let mut ticks = vec![at(from)];
        for now in (at(from)..at(until)).step_by(30_007) {
            ticks.extend(timetable.due(*ticks.last().unwrap(), now));
        }
        let show = |&tick: &i64| timetable.second_of(tick).unwrap().to_string()[8..22].to_owned();
        ticks[1..].iter().map(show).collect()
    }

    #[test]
    fn a_fixed_time_that_the_clocks_skip_runs_when_the_gap_ends() {
        assert_eq!(
            in_berlin("30 2 * * *", "2027-03-27T00:00Z", "2027-03-29T12:00Z"),
            ["27T02:30:00+01", "28T03:00:00+02", "29T02:30:00+02"]
        );
    }

    #[test]
    fn a_fixed_time_that_the_clocks_repeat_runs_once() {
        assert_eq!(
            in_berlin("30 2,14 * * *", "2027-10-30T20:00Z", "2027-11-01T12:00Z"),
            ["31T02:30:00+02", "31T14:30:00+01", "01T02:30:00+01"]
        );
    }

    #[test]
    fn an_interval_is_kept_through_both_changes() {
        assert_eq!(
            in_berlin("30 * * * *", "2027-10-31T00:00Z", "2027-10-31T03:00Z"),
            ["31T02:30:00+02", "31T02:30:00+01", "31T03:30:00+01"]
        );
        assert_eq!(
            in_berlin("30 * * * *", "2027-03-28T00:00Z", "2027-03-28T02:00Z"),
            ["28T01:30:00+01", "28T03:30:00+02"]
        );
    }

    #[test]
    fn missed_ticks_become_the_latest_or_those_of_the_last_minute() {
        let due = |cron| {
            Timetable::new(cron, "UTC")
                .unwrap()
                .due(at("2020-01-01T00:00Z"), at("2027-01-05T12:00:05Z"))
        };
        assert_eq!(due("0 3 * * *"), [at("2027-01-05T03:00Z")]);
        assert_eq!(due("*/30 * * * * *"), [at("2027-01-05T11:59:30Z"), at("2027-01-05T12:00Z")]);
        assert_eq!(due("* * * * 2 *"), [at("2026-02-28T23:59:59Z")]);
        assert_eq!(due("0 0 0 1 1 * 2019"), [0; 0]);
    }
}
