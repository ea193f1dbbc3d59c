//! Every question that a sweep can ask the machine, and how the live machine answers it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::memo::Memo;
use super::*;
use crate::engines::xvfb;
use crate::os::column::{column, column_of, those_that};
use crate::os::exits::Statuses;
use crate::os::fs::{self, Dir};
use crate::os::{host, is_exhaustion, net, process, table, unix, visible};
use crate::tools::{self, Call};

/// Makes of each line a method of [`Machine`], its body for [`Live`], and a method of [`View`] that asks only once.
macro_rules! questions {
    ($($(#[$about:meta])* $name:ident($($argument:ident: $(&$borrowed:tt)? $($owned:ident)?),*) -> $answer:ty = $live:expr;)*) => {
        /// What a view asks. A machine that leaves a question out cannot tell.
        pub trait Machine: Send + Sync {
            $(fn $name(&self, $(_: $(&$borrowed)? $($owned)?),*) -> $answer {
                Err(Unknown(concat!("the view has no answer to `", stringify!($name), "`").to_owned()).into())
            })*
        }

        impl Machine for Live {
            $(fn $name(&self, $($argument: $(&$borrowed)? $($owned)?),*) -> $answer { $live })*
        }

        #[derive(Default, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Answers {
            $(pub(super) $name: Memo<($($(<$borrowed as ToOwned>::Owned)? $($owned)?,)*), $answer>,)*
        }

        impl View {
            $($(#[$about])* pub fn $name(&self, $($argument: $(&$borrowed)? $($owned)?),*) -> $answer {
                self.answers.$name.get(($($argument.to_owned(),)*), || self.machine.$name($($argument),*))
            })*
        }
    };
}

pub struct Live;

/// One answer for each process that gives one.
type Column<T> = Fact<Arc<Vec<(Pid, T)>>>;
pub type Pids = Vec<Pid>;
type Checked<T> = Result<Option<T>, Rejection>;

questions! {
    /// Zombies too. `None` only when the kernel confirms that there is no such process.
    stat(pid: Pid) -> Fact<Option<Stat>> = process::stat(pid);
    /// A second reading: what was read of a pid in between belongs to the process only if this still shows it.
    stat_again(pid: Pid) -> Fact<Option<Stat>> = process::stat(pid);
    processes() -> Column<Stat> = table::processes();
    /// The real user id.
    user(pid: Pid) -> Fact<u32> = process::user(pid).map_err(of_process(pid));
    /// Rather than adopted.
    was_started_by(pid: Pid, parent: Pid) -> Fact<bool> = process::was_started_by(pid, parent).map_err(of_process(pid));
    /// The pid by which a process in a container knows itself.
    inner_pid(pid: Pid) -> Fact<Option<Pid>> = process::inner_pid(pid).map_err(of_process(pid));
    inner_pids() -> Column<Pid> = everyone("namespace", process::inner_pid);
    /// The name of the file that each process runs.
    programs() -> Column<String> =
        everyone("program", |pid| Ok(process::program(pid)?.file_name().map(|name| name.to_string_lossy().into())));
    program(pid: Pid) -> Fact<PathBuf> = process::program(pid).map_err(of_process(pid));
    /// Empty for a process that is exiting.
    argv(pid: Pid) -> Fact<Argv> = Ok(visible("a command line", process::argv(pid))?.unwrap_or_default());
    /// Asked of a process that shows no descriptors: one that is exiting loses its command line too, thread by thread.
    is_exiting(pid: Pid) -> Fact<bool> = Ok(Statuses::is_ending(pid) || Live.argv(pid)?.is_empty());
    /// Only the variables in the table of tools.
    environment(pid: Pid) -> Fact<Environment> = process::environment(pid, tools::is_known_variable)
        .map_err(|error| Unknown::reading(format_args!("the environment of process {pid}"), error));
    /// Variables that the config names. Any value but a pid may be secret, and reads as `set`.
    numbers_in(pid: Pid, names: &[String]) -> Fact<Environment> = {
        let mut its = process::environment(pid, |name| names.iter().any(|it| it == name)).map_err(of_process(pid))?;
        its.0.retain(|_, value| !value.is_empty());
        its.0.values_mut().filter(|it| it.to_str().and_then(Pid::parse).is_none()).for_each(|it| *it = "set".into());
        Ok(its)
    };
    with_any_variable(pids: Pids, names: &[String]) -> Fact<Pids> = {
        let names = names.to_vec();
        let read = move |pid| Ok(process::environment(pid, |name| names.iter().any(|it| it == name))?.0.pop_first());
        Ok(column_of(pids, "environment", read)?.into_iter().map(|(pid, _)| pid).collect())
    };
    /// Whether its command line, or a script that this names, gives `REAPER_KEEP` to anything.
    may_set_keep(pid: Pid) -> Fact<bool> = Ok(files::may_set_keep(pid, &Live.argv(pid)?));
    with_piped_input(pids: Pids) -> Fact<Pids> = Ok(those_that(&pids, process::has_piped_input));
    call(pid: Pid) -> Fact<Call> = {
        let its = process::environment(pid, |name| name == Call::VARIABLE).unwrap_or_default();
        Ok(Call::of(&Live.argv(pid)?, its.text(Call::VARIABLE).map(Path::new)))
    };
    /// Empty where it is hidden.
    pane_variables() -> Column<Environment> = everyone("environment", |pid| {
        let own = process::environment(pid, |name| tools::PANE_VARIABLES.contains(&name));
        own.or_else(|error| if is_exhaustion(&error) { Err(error) } else { Ok(Environment::default()) }).map(Some)
    });
    /// The number of the display that each process was told to use.
    displays_named() -> Column<u32> = everyone("display", |pid| {
        Ok(process::environment(pid, |name| name == xvfb::VARIABLE)?.text(xvfb::VARIABLE).and_then(xvfb::number_in))
    });
    /// Fails where a program can have a window without a socket to a display.
    shows_windows() -> Fact<()> = process::shows_windows().map_err(bare);
    cwd(pid: Pid) -> Fact<PathBuf> = process::cwd(pid).map_err(of_process(pid));
    file_at(pid: Pid, number: i32) -> Fact<PathBuf> = process::file_at(pid, number).map_err(of_process(pid));
    /// Whether this descriptor is `/dev/null`, open for reading and writing.
    is_null_both_ways(pid: Pid, number: i32) -> Fact<bool> = Ok(Live.file_at(pid, number)? == Path::new("/dev/null")
        && process::reads_and_writes(pid, number).map_err(of_process(pid))?);
    /// The files that it has open for reading.
    read_files(pid: Pid) -> Fact<Vec<PathBuf>> = process::read_files(pid).map_err(of_process(pid));
    /// The pseudo-terminals that it has open.
    terminals(pid: Pid) -> Fact<Vec<PathBuf>> = {
        let is_one = |file: &PathBuf| file.starts_with("/dev/pts") || file.to_string_lossy().starts_with("/dev/ttys");
        Ok(process::open_files(pid).map_err(of_process(pid))?.into_iter().filter(is_one).collect())
    };
    /// The mark of the run that it is in.
    mark(pid: Pid) -> Fact<Option<u64>> = Ok(process::mark_of(pid));
    /// By how many ticks its time namespace shifts the start times that it reads.
    clock_offset(pid: Pid) -> Fact<i64> = Ok(visible("a clock", process::clock_offset(pid))?.unwrap_or(0));
    /// Of the threads on which a browser takes commands.
    activity(pid: Pid) -> Fact<Activity> =
        process::activity(pid, engines::command_threads(&Live.argv(pid)?)).map_err(of_process(pid));
    work(pid: Pid) -> Fact<Work> = process::work(pid).map_err(of_process(pid));
    /// The profile that a browser's command line names. There are several only if none exists.
    profiles_of(pid: Pid) -> Fact<Vec<NamedFolder>> = files::profiles_of(pid, &Live.argv(pid)?);
    /// As root's part of `--all-users` is.
    is_powerless_root() -> Fact<bool> = Ok(host::uid() == 0
        && std::fs::read_to_string("/proc/self/status").is_ok_and(|own| own.contains("CapEff:\t0000000000000000")));
    /// The pid that was given out last.
    last_pid() -> Fact<Pid> = std::fs::read_to_string("/proc/loadavg")
        .and_then(|load| Ok(load.rsplit(' ').next().and_then(Pid::parse).ok_or(std::io::ErrorKind::InvalidData)?))
        .map_err(bare);
    /// Never less than the truth.
    uptime() -> Fact<Duration> = Ok(host::uptime());

    /// `None` when they are hidden.
    descriptors(pid: Pid) -> Fact<Option<Arc<Descriptors>>> = visible("a process's descriptors", process::descriptors(pid).map(Arc::new));
    all_descriptors() -> Column<Descriptors> =
        references::probe().and_then(|()| everyone("descriptors", |pid| process::descriptors(pid).map(Some)));
    /// Whether anybody has the opposite end open.
    pipe_is_open(pid: Pid, number: i32, writes: bool) -> Fact<bool> =
        unix::pipe_is_open(pid, number, writes).map_err(of_process(pid));
    is_on_our_network(pid: Pid) -> Fact<bool> = Ok(net::is_on_our_network(pid));
    tcp_table(viewer: Pid) -> Fact<Arc<[TcpSocket]>> = network_table(viewer, "the TCP sockets", net::tcp_sockets);
    traffic(socket: TcpSocket) -> Fact<Traffic> = net::tcp_traffic(&socket).map_err(of("a connection's traffic"));
    /// `None` when they are hidden.
    unix_sockets(pid: Pid) -> Fact<Option<Vec<UnixSocket>>> = visible("the Unix sockets", unix::unix_sockets_of(pid));
    /// One of them. What the kernel does not describe has no known peers.
    unix_socket(pid: Pid, inode: u64) -> Fact<UnixSocket> =
        visible("a Unix socket", unix::unix_socket_of(pid, inode)).map(Option::unwrap_or_default);
    /// Those of the network that `pid` is on.
    all_unix_sockets(pid: Pid) -> Fact<Arc<[UnixSocket]>> = network_table(pid, "the Unix sockets", unix::all_unix_sockets);
    /// It connects, which moves the file's access time, and sends nothing.
    listener(socket: &Path) -> Fact<Listener> = unix::listener(socket).map_err(bare);
    /// Its listener's answer to one line, within a second.
    ask(socket: &Path, listener: Pid, line: &str) -> Fact<Vec<u8>> = unix::send_line(socket, listener, line)
        .and_then(|stream| unix::read_line(&stream, Instant::now() + Duration::from_secs(1)))
        .map_err(bare);

    /// Follows symlinks. `None` when there is no such file.
    meta(path: &Path) -> Fact<Option<Meta>> = files::found(path, Meta::of(path));
    /// Not in a folder that this user cannot enter, where it could not have written one.
    has_file(path: &Path) -> Fact<bool> = files::has_file(path);
    resolve(path: &Path) -> Fact<PathBuf> = Ok(fs::real_path(path));
    /// The names that are text, sorted. `None` when there is no such folder.
    names(folder: &Path) -> Fact<Option<Vec<String>>> =
        files::found(folder, Dir::open(folder).and_then(|dir| dir.names_where(|_| true)));
    root(path: &Path, trust: Trust) -> Checked<Root> = Root::open(path, trust);
    as_root(entry: &Entry) -> Result<Root, Rejection> = entry.as_root();
    entry(root: &Root, name: &Path) -> Checked<Entry> = root.entry(name);
    /// This user's entries whose names start or end so, up to one more than [`MOST_ENTRIES`].
    entries(root: &Root, affixes: &[String]) -> Fact<Vec<(String, Entry)>> = files::entries(root, affixes);
    /// This user's folders in it that hold a browser's profile, whatever their names.
    profiles_in(root: &Root) -> Fact<Vec<Entry>> = files::profiles_in(root);
    /// A regular file that no other user can change, and its first `limit` bytes.
    record(root: &Root, name: &str, limit: u64) -> Checked<(Entry, Vec<u8>)> = root.record(name, limit);
    is_locked(root: &Root, name: &str) -> Fact<bool> =
        root.dir().and_then(|dir| dir.is_locked(name)).map_err(of(root.path.join(name).display()));
    /// By inode, with their holders. No lock is tried.
    file_locks() -> Fact<Vec<(u64, Option<Pid>)>> = process::file_locks().map_err(of("the list of locks"));
    /// Whether no other machine can have files open there.
    is_local(root: &Root) -> Fact<bool> = root.dir().and_then(fs::is_local).map_err(bare);
    /// How long a file there can be used without its access time moving. `None` where it never moves.
    access_time_lag(root: &Root) -> Fact<Option<Duration>> = root.dir().map(fs::access_time_lag).map_err(bare);
    birth(folder: &Entry) -> Fact<Birth> = Ok(Birth { time: folder.born, generation: folder.open().ok().and_then(fs::generation) });
    /// Fails where the file system does not keep it.
    created(path: &Path) -> Fact<Option<SystemTime>> = files::found(path, path.metadata().and_then(|it| it.created()));
    /// The latest date of anything in a folder, or the first that is past `enough`. `None` when it is gone.
    last_change(folder: &Path, date: Date, enough: SystemTime) -> Fact<Option<SystemTime>> =
        files::found(folder, Dir::open(folder).and_then(|dir| fs::last_change(&dir, date.reader(), enough)));
    /// What a browser has noted in this folder.
    profile(folder: &Path) -> Fact<Profile> = files::profile(folder);
    /// Something in the folder that is open, is locked or has a socket bound to it, whoever holds it.
    held_in(folder: &Entry) -> Fact<Option<PathBuf>> = files::held_in(folder);
    references() -> Fact<Arc<References>> = references::read(Vec::new()).map(Arc::new);
    /// It may leave out those of the `skipped` processes.
    references_besides(skipped: Pids) -> Fact<Arc<References>> = references::read(skipped).map(Arc::new);
    mounts() -> Fact<Arc<Mounts>> = Mounts::read().map(Arc::new);
}

fn everyone<T: Send + 'static>(what: &'static str, read: fn(Pid) -> std::io::Result<Option<T>>) -> Column<T> {
    column(what, read).map(Arc::new)
}

fn of(what: impl std::fmt::Display) -> impl FnOnce(std::io::Error) -> Unknown {
    |error| Unknown::reading(what, error)
}

/// One that has exited is on no network. A browser's helpers come and go during any sweep.
fn network_table<T>(viewer: Pid, what: &str, read: fn(Pid) -> std::io::Result<Vec<T>>) -> Fact<Arc<[T]>> {
    match read(viewer) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound && Live.is_exiting(viewer)? => Ok(Arc::new([])),
        table => table.map(Arc::from).map_err(of(what)),
    }
}

fn of_process(pid: Pid) -> impl FnOnce(std::io::Error) -> Unknown {
    move |error| Unknown::reading(format_args!("process {pid}"), error)
}

fn bare(error: std::io::Error) -> Unknown {
    Unknown(error.to_string())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_exiting_from_the_moment_that_it_is_killed() {
        for _ in 0..20 {
            let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
            let pid = Pid::new(child.id() as i32).unwrap();
            while Live.argv(pid).unwrap().is_empty() {}
            assert_eq!(Live.is_exiting(pid), Ok(false));
            child.kill().unwrap();
            assert_eq!(Live.is_exiting(pid), Ok(true));
            child.wait().unwrap();
        }
    }

    #[test]
    fn a_process_that_has_exited_has_no_sockets() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        let gone = Pid::new(child.id() as i32).unwrap();
        assert_eq!(Live.tcp_table(gone).unwrap().len(), 0);
        assert_eq!(Live.all_unix_sockets(gone).unwrap().len(), 0);
    }
}
