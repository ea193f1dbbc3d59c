//! Parses `/proc/<pid>/stat`, whose second field may hold any byte.

use crate::os::process::{Pid, Stat, Ticks};

pub fn parse(line: &[u8]) -> Option<Stat> {
    let open = line.iter().position(|&byte| byte == b'(')?;
    let close = line.iter().rposition(|&byte| byte == b')')?;
    let name = line.get(open + 1..close)?;
    let mut fields = std::str::from_utf8(&line[close + 1..]).ok()?.split_ascii_whitespace();
    let state = fields.next()?;
    let (parent, group, session) = (fields.next()?, fields.next()?, fields.next()?);
    let has_terminal = fields.next()? != "0";
    let threads: u32 = fields.nth(12)?.parse().ok()?;
    let start: u64 = fields.nth(1)?.parse().ok()?;
    Some(Stat {
        pid: Pid::parse(std::str::from_utf8(&line[..open]).ok()?)?,
        start: Ticks(start),
        parent: Pid::parse(parent),
        group: Pid::parse(group),
        session: Pid::parse(session),
        name: String::from_utf8_lossy(name).into_owned(),
        // A process whose first thread has exited shows as a zombie while its other threads run.
        zombie: matches!(state, "Z" | "X") && threads <= 1,
        stopped: matches!(state, "T" | "t"),
        has_terminal,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn line(name: &[u8], state: &str, threads: u32, start: u64) -> Vec<u8> {
        let rest = format!(") {state} 7 8 9 0 -1 4194304 1 0 0 0 0 0 0 0 20 0 {threads} 0 {start} 100 5 0\n");
        [b"42 (", name, rest.as_bytes()].concat()
    }

    #[test]
    fn a_zombie_leader_with_running_threads_is_alive() {
        assert!(parse(&line(b"a", "Z", 1, 5)).unwrap().zombie);
        assert!(!parse(&line(b"a", "Z", 2, 5)).unwrap().zombie);
        assert!(parse(&line(b"a", "T", 1, 5)).unwrap().stopped);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_name_shifts_the_fields(name in proptest::string::bytes_regex("(?-u:[ ()Z1\\n\\xff]{0,15})").unwrap(), start in any::<u64>()) {
            let stat = parse(&line(&name, "S", 1, start)).unwrap();
            prop_assert_eq!((stat.start, stat.parent, stat.group, stat.session), (Ticks(start), Pid::new(7), Pid::new(8), Pid::new(9)));
        }
    }
}
