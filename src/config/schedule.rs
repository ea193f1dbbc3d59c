//! The cron schedule.

use std::time::{Duration, SystemTime};

use serde::Deserialize;
use tokio_cron_scheduler::Job;

/// A cron schedule, known to come due. It is due whenever one of its expressions is; each has six fields.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, smart_default::SmartDefault)]
#[serde(try_from = "String")]
pub struct Schedule(#[default(vec!["0 */5 * * * *".to_owned()])] Vec<String>);

impl Schedule {
    /// When it is next due, in local time.
    pub fn next(&self) -> Option<SystemTime> {
        self.0.iter().filter_map(|expression| next_of(expression).ok()?).min()
    }
}

const NEVER_DUE: &str = "not a cron expression that ever comes due";

impl TryFrom<String> for Schedule {
    type Error = &'static str;

    fn try_from(spelled: String) -> Result<Self, &'static str> {
        let fields: Vec<&str> = spelled.split_whitespace().collect();
        let (time, day, month, weekday) = match fields[..] {
            [minute, hour, day, month, weekday] => (["0", minute, hour], day, month, weekday),
            [second, minute, hour, day, month, weekday] => ([second, minute, hour], day, month, weekday),
            _ => return Err("a schedule has five cron fields, or six with the seconds first"),
        };
        // The parser always wants both day fields to match, so "either" takes one expression for each.
        let days = if either_may_match(day, weekday) { vec![(day, "*"), ("*", weekday)] } else { vec![(day, weekday)] };
        let mut due: Vec<String> = Vec::new();
        for (day, weekday) in days {
            let expression = format!("{} {day} {month} {weekday}", time.join(" "));
            due.extend(next_of(&expression)?.map(|_| expression));
        }
        if due.is_empty() { Err(NEVER_DUE) } else { Ok(Self(due)) }
    }
}

/// cron looks only at a field's first character: `*/2` does not count as restricted, and `1-31` does.
/// The parser adds `?` for `*`, and a `+` before the weekday to ask for both.
fn either_may_match(day: &str, weekday: &str) -> bool {
    !day.starts_with(['*', '?']) && !weekday.starts_with(['*', '?', '+'])
}

/// `None` for a date that never comes, such as 30 February.
///
/// The job is made anew each time and never added to a scheduler: a job freezes the UTC offset,
/// and a running scheduler wakes twice a second.
fn next_of(expression: &str) -> Result<Option<SystemTime>, &'static str> {
    let job = Job::new_tz(expression, chrono::Local, |_, _| {}).and_then(|mut job| job.job_data());
    let tick = job.map_err(|_| NEVER_DUE)?.next_tick;
    Ok((tick > 0).then(|| SystemTime::UNIX_EPOCH + Duration::from_secs(tick)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use chrono::{DateTime, Datelike, Local, NaiveTime};

    /// `is_due` is given the day of the month, the month and the weekday, with Sunday as 0.
    fn assert_next(days: &str, is_due: impl Fn(u32, u32, u32) -> bool) {
        let noon = NaiveTime::from_hms_opt(12, 0, 0).unwrap();
        let first_after = |now: DateTime<Local>| {
            let noons = now.date_naive().iter_days().map(|date| date.and_time(noon));
            let mut ahead = noons.filter(|noon| *noon > now.naive_local());
            ahead.find(|noon| is_due(noon.day(), noon.month(), noon.weekday().num_days_from_sunday())).unwrap()
        };
        for time in ["0 12", "0 0 12"] {
            let (schedule, before) = (Schedule::try_from(format!("{time} {days}")).unwrap(), Local::now());
            let next = DateTime::<Local>::from(schedule.next().unwrap()).naive_local();
            assert!([before, Local::now()].map(first_after).contains(&next), "{time} {days}: {next}");
        }
    }

    #[test]
    fn either_of_two_restricted_day_fields_may_match_and_sunday_is_0_and_7() {
        for (day, weekday) in itertools::iproduct!(1..=31, 0..=7) {
            assert_next(&format!("{day} * {weekday}"), |d, _, w| d == day || w == weekday % 7);
        }
        assert_next("13 jun FRI-SUN", |d, m, w| m == 6 && (d == 13 || w >= 5 || w == 0));
        assert_next("30 2 1", |_, m, w| m == 2 && w == 1);
    }

    #[test]
    fn only_the_first_character_says_whether_a_day_field_is_restricted() {
        for n in 1..=6 {
            assert_next(&format!("* * {n}"), |_, _, w| w == n);
            assert_next(&format!("? * {n}"), |_, _, w| w == n);
            assert_next(&format!("{n} * ?"), |d, _, _| d == n);
            assert_next(&format!("*/2 * {n}"), |d, _, w| d % 2 == 1 && w == n);
            assert_next(&format!("{n} * */2"), |d, _, w| d == n && w % 2 == 0);
            assert_next(&format!("13 * +{n}"), |d, _, w| d == 13 && w == n);
            assert_next(&format!("1-31/2 * {n}"), |d, _, w| d % 2 == 1 || w == n);
            assert_next(&format!("1-31 * {n}"), |_, _, _| true);
        }
    }

    #[test]
    fn one_good_day_field_does_not_excuse_a_bad_one() {
        for spelled in ["0 0 32 * 1", "0 0 1 * 8", "0 0 x * MON", "0 0 30 2 *"] {
            assert_eq!(Schedule::try_from(spelled.to_owned()), Err(NEVER_DUE), "{spelled}");
        }
        for spelled in ["0 0 L * 5L", "0 0 15W * 1#3"] {
            assert!(Schedule::try_from(spelled.to_owned()).is_ok(), "{spelled}");
        }
    }
}
