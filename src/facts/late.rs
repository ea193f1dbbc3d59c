//! Children that a launch bore while it was being stopped, and that have lost their parent since.

use std::time::Duration;

use super::Census;
use super::family::{bearers, is_in_own_folder};
use crate::launch::Launch;
use crate::os::Fact;
use crate::os::process::{self, Pid, Stat, Ticks};

/// Too short for a freed pid to come round again and lead a session of its own.
const SLACK: Duration = Duration::from_millis(50);

/// A launch that has been asked to stop. Its members may be dead by now.
pub struct Departed<'a> {
    pub launch: &'a Launch,
    pub members: &'a [Stat],
    pub shared_groups: &'a [Pid],
    pub asked: Ticks,
    /// When a member was last known to be alive.
    pub last_seen: Ticks,
}

impl Departed<'_> {
    /// Each has inherited something that only a member had.
    pub fn late_children(&self, census: &Census) -> Fact<Vec<Stat>> {
        let meanwhile = self.asked..=self.last_seen.plus(SLACK);
        let mut late: Vec<Stat> = bearers(self.launch, census)?;
        for process in census.snapshot.tree()?.all().filter(|process| meanwhile.contains(&process.start)) {
            let is_tied = self.follows_a_member(process)
                || self.logs_to_its_folder(process)
                || self.is_a_copy(process, census)?;
            if is_tied && process.fingerprint().living()?.is_some() {
                late.push(process.clone());
            }
        }
        Ok(late)
    }

    fn follows_a_member(&self, process: &Stat) -> bool {
        let group = process.group.filter(|group| !self.shared_groups.contains(group));
        let leaders: Vec<&Stat> =
            self.members.iter().filter(|member| [process.session, group].contains(&Some(member.pid))).collect();
        let has_no_successor =
            |leader: &&Stat| process::stat(leader.pid).is_ok_and(|now| now.is_none_or(|now| now.start == leader.start));
        !leaders.is_empty() && leaders.iter().all(has_no_successor)
    }

    fn logs_to_its_folder(&self, process: &Stat) -> bool {
        process::stderr(process.pid).is_ok_and(|log| is_in_own_folder(self.launch, &log))
    }

    /// A fork has its parent's command line, session and group.
    fn is_a_copy(&self, process: &Stat, census: &Census) -> Fact<bool> {
        let is_beside = |member: &Stat| (member.session, member.group) == (process.session, process.group);
        match self.launch.folders.first() {
            Some(profile) if profile.is_single_use() && self.members.iter().any(is_beside) => {
                Ok(census.profiles()?.users(profile).iter().any(|user| user.pid == process.pid))
            }
            _ => Ok(false),
        }
    }
}
