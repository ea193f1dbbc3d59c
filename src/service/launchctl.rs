//! Sees a `launchctl` command through. `bootout` returns while the job still stops, and until launchd has let go of the
//! label, `bootstrap` fails with error 5.

use std::io;
use std::time::Duration;

use itertools::Itertools;

use super::Service;
use crate::os::host;

pub const PAUSE: Duration = Duration::from_millis(500);
/// Enough for launchd to give up on SIGTERM, and kill the job.
const MOST_LOOKS: usize = 60;
/// Error 5 also stands for a job that is disabled or a plist that is refused, which no wait mends.
const MOST_TRIES: usize = 20;

pub fn run(service: &Service, command: &[String], pause: Duration) -> io::Result<()> {
    let turns = |most: usize| {
        (0..most).inspect(move |turn| std::thread::sleep(if *turn == 0 { Duration::ZERO } else { pause }))
    };
    if command == service.stop {
        // It may also fail just because the job is slow to stop.
        let asked = host::run(command);
        let has_left = turns(MOST_LOOKS).any(|_| !service.is_active());
        return if has_left { Ok(()) } else { asked.and(Err(io::Error::other("the job is still loaded"))) };
    }
    let tries = turns(MOST_TRIES).map(|_| host::run(command));
    tries.find_or_last(|done| !done.as_ref().is_err_and(is_too_early)).expect("there was a try")
}

fn is_too_early(error: &io::Error) -> bool {
    error.to_string().contains("failed: 5:")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Installs against a `launchctl` that runs `answers`, where `$n` counts the calls of the verb in `$1`.
    /// Gives the verbs in order, and the error.
    fn install(answers: &str) -> (String, Option<String>) {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("log");
        let script =
            format!(r#"echo "$1" >>"$0"; n=$(grep -c "$1" "$0"); say() {{ echo "$1" >&2; exit 1; }}; {answers}"#);
        let mut service = super::super::launchd::service(Some(folder.path()));
        for command in [&mut service.query, &mut service.stop, &mut service.start[0]] {
            assert_eq!(command[0], "launchctl");
            command.splice(..1, ["sh", "-c", &script, log.to_str().unwrap()].map(String::from));
        }
        let done = service.activation().iter().try_for_each(|command| run(&service, command, Duration::ZERO));
        let verbs = std::fs::read_to_string(log).unwrap();
        let verbs = verbs.lines().dedup_with_count().map(|(count, verb)| format!("{count} {verb}")).join(", ");
        (verbs, done.err().map(|error| error.to_string()))
    }

    #[test]
    fn a_job_is_loaded_only_once_the_old_one_has_left() {
        for (answers, verbs) in [
            ("[ $1 != print ]", "1 print, 1 bootstrap"),
            ("[ $1 != print ] || [ $n -le 3 ]", "1 print, 1 bootout, 3 print, 1 bootstrap"),
            (
                "case $1$n in print1|bootstrap3) ;; bootstrap*) say 'Bootstrap failed: 5: I/O';; *) say 'failed: 36:';; esac",
                "1 print, 1 bootout, 1 print, 3 bootstrap",
            ),
        ] {
            assert_eq!(install(answers), (verbs.to_owned(), None), "{answers}");
        }
    }

    #[test]
    fn waiting_ends_and_says_why() {
        for (answers, verbs, error) in [
            ("true", "1 print, 1 bootout, 60 print", "the job is still loaded"),
            ("[ $1 = print ] || say 'not permitted'", "1 print, 1 bootout, 60 print", "not permitted"),
            ("say 'Bootstrap failed: 5: I/O'", "1 print, 20 bootstrap", "Bootstrap failed: 5: I/O"),
            ("say 'Bootstrap failed: 125: no domain'", "1 print, 1 bootstrap", "Bootstrap failed: 125: no domain"),
        ] {
            assert_eq!(install(answers), (verbs.to_owned(), Some(error.to_owned())), "{answers}");
        }
    }
}
