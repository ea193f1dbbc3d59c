//! The cron schedule.

use std::time::{Duration, SystemTime};

use serde::Deserialize;
use tokio_cron_scheduler::Job;

/// A cron expression of six fields, known to come due.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, smart_default::SmartDefault)]
#[serde(try_from = "String")]
pub struct Schedule(#[default = "0 */5 * * * *"] String);

impl Schedule {
    /// When it is next due, in local time.
    ///
    /// The job is made anew each time and never added to a scheduler: a job freezes the UTC offset,
    /// and a running scheduler wakes twice a second.
    pub fn next(&self) -> Option<SystemTime> {
        let tick = Job::new_tz(self.0.as_str(), chrono::Local, |_, _| {}).ok()?.job_data().ok()?.next_tick;
        (tick > 0).then(|| SystemTime::UNIX_EPOCH + Duration::from_secs(tick))
    }
}

impl TryFrom<String> for Schedule {
    type Error = &'static str;

    fn try_from(spelled: String) -> Result<Self, &'static str> {
        let schedule = match spelled.split_whitespace().collect::<Vec<&str>>() {
            fields if fields.len() == 5 => Self(format!("0 {}", fields.join(" "))),
            fields if fields.len() == 6 => Self(fields.join(" ")),
            _ => return Err("a schedule has five cron fields, or six with the seconds first"),
        };
        schedule.next().map(|_| schedule).ok_or("not a cron expression that ever comes due")
    }
}
