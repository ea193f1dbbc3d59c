//! `reaper daemon`.

use super::args::Common;
use super::{Exit, Stop, all_users};
use crate::daemon::Daemon;
use crate::os::host;
use crate::report::journal::Journal;

pub fn run(common: &Common, for_all_users: bool, verbose: bool) -> Exit {
    host::share_one_heap();
    if for_all_users {
        all_users::check(common)?;
    }
    let flags = common.clone();
    let reload = Box::new(move || flags.settings().map_err(|stop| stop.message));
    let daemon = Daemon { settings: common.settings()?, reload, journal: Journal::new(true), verbose };
    let served = if for_all_users {
        let mut arguments = common.for_worker();
        arguments.extend(["daemon"].into_iter().chain(verbose.then_some("--verbose")).map(Into::into));
        daemon.supervise(arguments)
    } else if common.worker {
        daemon.work()
    } else {
        daemon.serve()
    };
    served.map(|()| 0).map_err(Stop::failed)
}
