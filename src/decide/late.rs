//! Children that a launch bore while it was being stopped, also those that have lost their parent since.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use itertools::chain;

use super::family::{self, Family};
use super::{Condemned, left_running};
use crate::launch::Launch;
use crate::machine::{Fact, Fingerprint, Stat, Ticks, View};

/// Too short for a freed pid to come round again and lead a session of its own.
const SLACK: Duration = Duration::from_millis(50);

impl Condemned {
    /// What it has started since its verdict. `members` are all that are known, `during` is when they lived.
    pub fn newcomers(&self, view: &View, members: &[Stat], during: RangeInclusive<Ticks>) -> Fact<Vec<Stat>> {
        let (launch, family) = (self.launch(), self.family());
        if launch.parts.stop.alone {
            return Ok(Vec::new());
        }
        let meanwhile = *during.start()..=during.end().plus(SLACK);
        let is_late = |process: &&Stat| {
            meanwhile.contains(&process.start)
                && (follows_a_member(view, process, family, members)
                    || uses_its_own_folder(view, process, launch, members))
                && view.has_kept_its_pid(process) == Ok(true)
        };
        let late: Vec<Stat> = view.tree()?.all().filter(is_late).cloned().collect();
        let living = family::living(view, members);
        let mut all = family::with_descendants(view, chain!(living, family::bearers(view, launch)?, late))?;
        let spared = left_running::all_that_they_need(view, launch, &family.left_running, &all)?;
        let known: HashSet<Fingerprint> = chain(members, &*view.callers()?).map(Stat::fingerprint).collect();
        all.retain(|process| !known.contains(&process.fingerprint()) && !spared.contains(&process.pid));
        Ok(all)
    }
}

/// It has inherited a session or a process group that only members were in.
fn follows_a_member(view: &View, process: &Stat, family: &Family, members: &[Stat]) -> bool {
    let group = process.group.filter(|group| !family.shared_groups.contains(group));
    let leaders: Vec<&Stat> =
        members.iter().filter(|member| [process.session, group].contains(&Some(member.pid))).collect();
    let has_no_successor =
        |leader: &&Stat| view.stat_again(leader.pid).is_ok_and(|now| now.is_none_or(|now| now.start == leader.start));
    !leaders.is_empty() && leaders.iter().all(has_no_successor)
}

/// It has inherited a member's log there; or, as a fork does, its command line with its session and group.
fn uses_its_own_folder(view: &View, process: &Stat, launch: &Launch, members: &[Stat]) -> bool {
    let is_beside_a_member =
        members.iter().any(|member| (member.session, member.group) == (process.session, process.group));
    launch.parts.single_use_folders().map(|folder| folder.named()).any(|own| {
        view.file_at(process.pid, 2).is_ok_and(|log| log.starts_with(&own.path))
            || (is_beside_a_member && family::runs_on(view, process.pid, &own))
    })
}
