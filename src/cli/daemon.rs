//! `reaper daemon`: for this user, for all users, or as one user's part of that.

use std::sync::Arc;

use super::args::Common;
use super::{Exit, Failure};
use crate::config::Settings;
use crate::daemon::Daemon;
use crate::os::{host, table};
use crate::report::journal::Journal;

pub fn run(common: &Common, for_all_users: bool, verbose: bool) -> Exit {
    host::share_one_heap();
    table::keep_between_looks();
    if for_all_users {
        super::all_users::check(common)?;
    }
    let flags = common.clone();
    let reload = Arc::new(move || settings(&flags).map_err(|failure| failure.message));
    let daemon = Daemon { settings: settings(common)?, reload, journal: Journal::new(true), verbose };
    let served = if for_all_users {
        let mut arguments = common.for_worker();
        arguments.extend(["daemon"].into_iter().chain(verbose.then_some("--verbose")).map(Into::into));
        daemon.supervise(arguments)
    } else if common.worker {
        daemon.work()
    } else {
        daemon.serve()
    };
    served.map(|()| 0).map_err(Failure::new)
}

fn settings(common: &Common) -> Result<Arc<Settings>, Failure> {
    let mut settings = common.settings()?;
    Arc::make_mut(&mut settings).is_service = true;
    Ok(settings)
}
