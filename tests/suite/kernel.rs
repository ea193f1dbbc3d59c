//! Kernels and sandboxes that hide or withhold something.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::prelude::*;

/// Makes `calls` fail with `errno` for the command and its children.
pub fn without<'a>(command: &'a mut Command, calls: &[i64], errno: i32) -> &'a mut Command {
    failing(command, calls.iter().map(|&call| (call, Vec::new())).collect(), errno)
}

/// As before Linux 6.15.
pub fn without_pidfd_info(command: &mut Command) -> &mut Command {
    let request = SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, libc::PIDFD_GET_INFO as _);
    failing(command, [(libc::SYS_ioctl, vec![SeccompRule::new(vec![request.unwrap()]).unwrap()])].into(), libc::ENOTTY)
}

/// As on macOS.
pub fn without_subreapers(command: &mut Command) -> &mut Command {
    let request =
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, libc::PR_SET_CHILD_SUBREAPER as _);
    failing(command, [(libc::SYS_prctl, vec![SeccompRule::new(vec![request.unwrap()]).unwrap()])].into(), libc::EINVAL)
}

#[allow(unsafe_code)]
fn failing(command: &mut Command, rules: BTreeMap<i64, Vec<SeccompRule>>, errno: i32) -> &mut Command {
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let program: BpfProgram = filter.unwrap().try_into().unwrap();
    unsafe { command.pre_exec(move || seccompiler::apply_filter(&program).map_err(std::io::Error::other)) }
}

#[test]
fn without_pidfd_or_openat2_it_still_reaps_and_still_crosses_no_mount() {
    as_each_user(|w| {
        write(w.home.join("precious/file"), "mine");
        let modern = [libc::SYS_pidfd_open, libc::SYS_pidfd_send_signal, libc::SYS_openat2, libc::SYS_statx];
        for (calls, errno) in [(&modern[..], libc::ENOSYS), (&modern[..], libc::EPERM), (&modern[1..3], libc::EPERM)] {
            let (leak, mounted) = (w.orphan("stubborn,child"), w.litter());
            root_sh(&format!("mount --bind {:?} {:?}", w.home.join("precious"), mounted.dir.join("Default")));
            let report = Report::of(without(&mut w.reaper_command(&["--json", "--grace", "100ms"]), calls, errno));
            assert_eq!(report.all(), ["reap already_gone failed", REAPED], "{report}");
            assert!(leak.is_gone() && exists(w.home.join("precious/file")));
            root_sh(&format!("umount {:?}", mounted.dir.join("Default")));
            w.sweep(&[]).assert(&[CLEARED]);
        }
    });
}

#[test]
fn every_signal_goes_through_a_pidfd_where_there_is_one() {
    as_root(|w| {
        let leak = w.orphan("stubborn,child");
        let by_number = [libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill];
        Report::of(without(&mut w.reaper_command(&["--json", "--grace", "100ms"]), &by_number, libc::EACCES))
            .assert(&[REAPED]);
        assert!(leak.is_gone());
    });
}

#[test]
fn an_owner_that_hidepid_hides_is_not_dead() {
    as_plain_user(|w| {
        let hidden =
            [World::of("bob").idler(""), w.idler("secretive")].map(|owner| w.launch_in(&w.hermes(), owner, ""));
        for mode in ["noaccess", "invisible"] {
            root_sh(&format!("mount -o remount,hidepid={mode} /proc"));
            let leak = w.orphan("");
            w.sweep(&[]).assert(&[REAPED, "refuse unknown none", "refuse unknown none"]);
            assert!(leak.is_gone() && hidden.iter().all(Leak::is_untouched));
        }
    });
}

#[test]
fn no_shortage_of_descriptors_gives_a_wrong_verdict() {
    as_plain_user(|w| {
        let (owned, connected, used) = (w.launch(""), w.orphan("listen=127.0.0.1:9001"), w.litter());
        w.idler("connect=127.0.0.1:9001");
        w.browser(&used.dir, "");
        let orphan = w.orphan("child");
        for limit in 4..32 {
            let report = Report::of(w.command("prlimit").args([
                &format!("--nofile={limit}"),
                "reaper",
                "--json",
                "--grace",
                "100ms",
            ]));
            assert!(owned.is_untouched() && connected.is_untouched() && used.left()[1], "with {limit}: {report}");
            w.reaper(&["retry", "--all"]);
        }
        assert!(orphan.is_gone());
    });
}

#[test]
fn a_proc_of_another_pid_namespace_is_not_believed() {
    as_root(|w| {
        let leak = w.launch("");
        Report::of(w.command("unshare").args(["--pid", "--fork", "reaper", "--json"])).assert(&["refuse unknown none"]);
        Report::of(w.command("unshare").args(["--pid", "--fork", "--mount-proc", "reaper", "--json"]))
            .assert(&["refuse foreign none"]);
        assert!(leak.is_untouched());
    });
}

#[test]
fn a_run_that_can_adopt_nobody_ends_the_unmarked_descendants_that_it_has_noted() {
    as_plain_user(|w| {
        let bystander = w.idler("decoy=/tmp/signals");
        let noted = "until grep -qs \":$!,\" ~/.local/state/reaper/records/*; do sleep 0.1; done";
        let script = format!("ulimit -x unlimited; (setsid sleep 601 >/dev/null 2>&1 & {noted})");
        let said = without_subreapers(&mut w.reaper_command(&["run", "bash", "-c", &script])).output().unwrap();
        assert!(said.status.success() && running("sleep 601").is_empty(), "{}", stderr(&said));
        assert!(bystander.is_alive() && fs::read("/tmp/signals").unwrap().is_empty());
    });
}
