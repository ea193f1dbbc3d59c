//! Leases: each says that one more Hermes holds a shared browser.

use std::collections::HashMap;

use itertools::Itertools;
use serde::Deserialize;

use super::owners;
use crate::launch::{Cause, Doubt, Finding, Label, Launch, Owner, Parts, Role, Terms};
use crate::machine::{Entry, Fingerprint, Origin, Root, View};
use crate::sources::record_file::{self, Fields, Flaw, JUNK_AGE};

/// What the leases of one record add to its launch.
#[derive(Default)]
pub struct Leases {
    pub holders: Vec<Owner>,
    pub doubt: Option<Finding<Doubt>>,
    pub files: Vec<Entry>,
}

/// The leases among `names`, by the stem of the record that each belongs to.
pub fn by_record(names: &[String]) -> HashMap<&str, Vec<&str>> {
    let leases = names.iter().map(String::as_str).filter(|name| name.ends_with(".lease"));
    leases.into_group_map_by(|name| name.rsplit_once('@').map_or(*name, |(stem, _)| stem))
}

/// Of a record that was written at `record_origin`.
pub fn of_record(view: &View, state: &Root, names: &[&str], record_origin: Origin) -> Leases {
    let mut leases = Leases::default();
    let with_file = |file: &Entry, fields: Fields| Ok((file.clone(), holder(view, &fields)?));
    for lease in names.iter().filter_map(|name| record_file::read(view, state, name, with_file)) {
        let (file, doubt) = match lease {
            Ok((file, (holder, Origin::Here))) => {
                leases.holders.push(holder);
                (Some(file), None)
            }
            // Otherwise it is as foreign as the record, and litter by the same rule.
            Ok((file, (holder, _))) => (Some(file), (record_origin == Origin::Here).then(|| elsewhere(holder))),
            Err(Flaw::Junk(file, _)) if view.age(file.meta().modified) >= JUNK_AGE => (Some(*file), None),
            Err(Flaw::Junk(_, why)) => (None, Some(Doubt::BadRecord.because(why))),
            Err(Flaw::Refused(doubt)) => (None, Some(doubt)),
        };
        leases.files.extend(file);
        leases.doubt = leases.doubt.or(doubt);
    }
    leases
}

/// A lease on a browser that a person started, or one that outlived its record.
pub fn without_record(view: &View, label: Label, file: &Entry, fields: &Fields) -> Result<Launch, String> {
    let ((holder, origin), parts) = (holder(view, fields)?, Parts { files: vec![file.clone()], ..Parts::default() });
    if origin == Origin::OtherNamespace {
        return Ok(Launch { label, terms: Terms::doubtful(elsewhere(holder)), parts });
    }
    let cause = Cause::AlreadyGone.because("its holder is dead, and it has no record");
    // While its holder may live, it claims its browser against other records. The doubt rules out any signal.
    let is_held = view.seen(holder.pid).is_some_and(|it| holder.could_be(&it, view.host.start_slack));
    let browser = Fingerprint::deserialize(&fields.0).ok().filter(|_| is_held);
    let doubt = is_held.then(|| Doubt::HolderAlive.because("its holder is alive"));
    let (terms, parts) = (
        Terms { owners: vec![holder], doubt, ..Terms::of(cause) },
        Parts { companions: Vec::from_iter(browser), ..parts },
    );
    Ok(record_file::from_origin(view, origin, file, Launch { label, terms, parts }))
}

/// With where that was.
fn holder(view: &View, fields: &Fields) -> Result<(Owner, Origin), String> {
    let holder = owners::recorded(Role::Holder, fields.get("holder_pid")?, fields.get("holder_start_time")?);
    Ok((holder, view.origin_of(fields.get::<Option<String>>("ns")?.as_deref())))
}

fn elsewhere(holder: Owner) -> Finding<Doubt> {
    Doubt::HolderAlive.because(format!("its holder (pid {}) is in another namespace", holder.pid))
}
