//! Leases: each says that one more Hermes holds a shared browser.

use std::collections::BTreeMap;

use super::records;
use crate::launch::{Finding, Launch, Owner, Reason, Role};
use crate::os::fs::Root;
use crate::os::host::Origin;
use crate::sources::Context;
use crate::sources::record_file::{self, Fields, Flaw};

pub const SUFFIX: &str = ".lease";

/// The leases among `names`, by the stem of the record that each belongs to.
pub fn by_record(names: &[String]) -> BTreeMap<&str, Vec<&str>> {
    let mut leases: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for name in names.iter().filter(|name| name.ends_with(SUFFIX)) {
        leases.entry(name.rsplit_once('@').map_or(name.as_str(), |(stem, _)| stem)).or_default().push(name);
    }
    leases
}

/// Adds a lease to the launch of a record that was written at `record_origin`.
pub fn add(launch: &mut Launch, context: &Context, state: &Root, name: &str, record_origin: Origin) {
    let lease = match record_file::read(state, name) {
        None => return,
        Some(Ok(lease)) => lease,
        Some(Err(flaw)) => {
            let is_litter = flaw.is_old_junk();
            return match flaw {
                Flaw::Junk(entry, _) if is_litter => launch.files.push(*entry),
                Flaw::Junk(_, why) => launch.object(Reason::BadRecord.because(why)),
                Flaw::Refused(finding) => launch.object(finding),
            };
        }
    };
    match holder(context, name, &lease.fields) {
        Ok((holder, Origin::Here)) => launch.owners.push(holder),
        Ok((holder, _)) if record_origin == Origin::Here => {
            launch.object(
                Reason::HolderAlive.because(format!("its holder (pid {}) is in another namespace", holder.pid)),
            );
        }
        // As foreign as the record, and litter by the same rule.
        Ok(_) => {}
        Err(finding) => launch.object(finding),
    }
    launch.files.push(lease.entry);
}

/// A lease on a browser that a person started, or one that outlived its record.
pub fn without_record(context: &Context, state: &Root, name: &str, mut launch: Launch) -> Option<Launch> {
    launch.cause = Reason::AlreadyGone.because("its holder is dead, and it has no record");
    match record_file::read(state, name)? {
        Err(flaw) => flaw.apply(&mut launch),
        Ok(lease) => {
            match holder(context, name, &lease.fields) {
                Ok((holder, Origin::Here)) => launch.owners.push(holder),
                Ok((_, Origin::OtherBoot)) => {
                    record_file::treat_as_foreign(&mut launch, Origin::OtherBoot, &lease.entry)
                }
                Ok(_) => launch.object(Reason::HolderAlive.because("its holder is in another namespace")),
                Err(finding) => launch.object(finding),
            }
            launch.files.push(lease.entry);
        }
    }
    Some(launch)
}

fn holder(context: &Context, name: &str, fields: &Fields) -> Result<(Owner, Origin), Finding> {
    let read = || {
        Ok((
            records::owner(Role::Holder, fields.owner("holder_pid")?, fields.start("holder_start_time")?),
            fields.text("ns")?,
        ))
    };
    let (holder, scope) = read().map_err(|why: String| record_file::bad_record(name, why))?;
    Ok((holder, context.scope.clone()?.origin_of(scope)))
}
