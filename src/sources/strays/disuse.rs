//! For how long a stray has provably not been used.

use std::time::Duration;

use super::drivers::Chain;
use crate::chromium::command;
use crate::launch::Measure;
use crate::os::net;
use crate::os::process::{self, Stat};
use crate::sources::Context;
use crate::sources::browsers::Browser;
use crate::sources::daemons::{self, LINGERING, has_just_had_a_client};

/// What can be vouched for now, and how later sweeps add to it.
pub fn of(chain: &Chain, group: &[&Browser], context: &Context) -> (Duration, Measure) {
    let is_on_a_pipe = group.iter().any(|browser| browser.argv.has(command::DEBUGGING_PIPE));
    if is_on_a_pipe && chain.links.iter().any(|driver| may_listen(driver, context)) {
        // The kernel does not say when a pipe was last written to, so sweeps have to see the count stand still.
        let written: Option<u64> = chain.links.iter().map(|driver| process::bytes_written(driver.pid).ok()).sum();
        // It says nothing of jobs that connect to a browser's own port.
        let has_a_port = group.iter().any(|browser| browser.argv.has(command::DEBUGGING_PORT));
        return (Duration::ZERO, written.filter(|_| !has_a_port).map_or(Measure::Given, Measure::Counter));
    }
    let youngest = group.iter().map(|browser| browser.process.start.elapsed()).min().unwrap_or_default();
    let passed = chain.links.iter().map(|driver| silent_for(driver, context)).fold(youngest, Duration::min);
    let mut servers = chain.links.iter().chain(group.iter().map(|browser| &browser.process));
    let had_a_client = servers.any(|server| has_just_had_a_client(server, context));
    (
        if had_a_client { passed.min(LINGERING) } else { passed },
        Measure::SinceLastClient { had_one: had_a_client && context.settings.min_age > LINGERING },
    )
}

fn may_listen(driver: &Stat, context: &Context) -> bool {
    context.snapshot.tcp_listeners_of(driver.pid).ok().flatten().is_none_or(|listeners| !listeners.is_empty())
}

/// A WebDriver client may connect for each command. Each makes the driver write to its browser.
fn silent_for(driver: &Stat, context: &Context) -> Duration {
    let Ok(connections) = daemons::connections(driver, context) else { return Duration::ZERO };
    let silences = connections
        .iter()
        .map(|connection| net::tcp_traffic(connection).map_or(Duration::ZERO, |traffic| traffic.silent_for));
    silences.min().unwrap_or(Duration::MAX)
}
