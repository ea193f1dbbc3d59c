//! Which homes a sweep serves.

use crate::prelude::*;

#[test]
fn the_default_home_and_hermes_home_bring_their_profiles() {
    as_each_user(|w| {
        symlink(private_dir(w.home.join("linked")), private_dir(w.hermes().join("profiles")).join("link")).unwrap();
        let served = [".hermes", ".hermes/profiles/work_2", "linked", "other", "other/profiles/a", "other/profiles/b"];
        let leaks = served.map(|home| w.launch_in(&w.home.join(home), w.dead(), ""));
        let ignored =
            [".hermes/profiles/Not A Profile", "unnamed"].map(|home| w.launch_in(&w.home.join(home), w.dead(), ""));
        let report = Report::of(w.reaper_command(&["--json"]).env("HERMES_HOME", w.home.join("other/profiles/a")));
        assert_eq!(report.assert(&[REAPED; 6]).at(&leaks[1].record)["home"], json!(w.home.join(served[1])));
        assert!(leaks.iter().all(Leak::is_gone) && ignored.iter().all(Leak::is_untouched));
    });
}

#[test]
fn named_homes_replace_the_usual_ones_and_flags_replace_the_config() {
    as_each_user(|w| {
        let [usual, configured, flagged] =
            [".hermes", "configured", "flagged/profiles/p"].map(|home| w.launch_in(&w.home.join(home), w.dead(), ""));
        let (theirs, ours) = (w.shared_orphan("a"), w.shared_orphan("b"));
        ours.set("home_key", json!(w.home.join("flagged")));
        w.configure("homes = ['~/configured', '~/configured/']");
        Report::of(w.reaper_command(&["--json", "--home", "flagged"]).current_dir(&w.home)).assert(&[REAPED; 2]);
        assert!(flagged.is_gone() && !ours.browser.is_alive() && configured.is_untouched());
        w.sweep(&[]).assert(&[REAPED]);
        assert!(configured.is_gone() && usual.is_untouched() && theirs.is_untouched());
    });
}

#[test]
fn shared_state_is_found_in_each_of_its_places() {
    as_each_user(|w| {
        let places = ["locks", "state/hermes/gateway-locks", ".hermes/home/.local/state/hermes/gateway-locks"];
        for (place, (variable, value)) in places.into_iter().zip([
            ("HERMES_GATEWAY_LOCK_DIR", "~/locks"),
            ("XDG_STATE_HOME", "~/state"),
            ("XDG_STATE_HOME", "relative"),
        ]) {
            let (dir, state) =
                (private_dir(w.home.join("profile")), w.home.join(place).join("browser-shared-profiles/0123"));
            Leak::record_in(&state, &w.hermes(), w.dead(), w.browser(&dir, ""), dir);
            Report::of(w.reaper_command(&["--json"]).env(variable, value.replace('~', w.home.to_str().unwrap())))
                .assert(&[REAPED]);
        }
    });
}

#[test]
fn an_empty_home_is_fine_and_a_broken_one_stops_no_other() {
    as_plain_user(|w| {
        w.sweep(&["--home", private_dir(w.home.join("empty")).to_str().unwrap()]).assert(&[]);
        let leak = w.orphan("");
        chmod(private_dir(w.home.join("closed")), 0o000);
        let report =
            w.sweep(&["--home", "/home/ada/missing", "--home", "/home/ada/closed", "--home", "/home/ada/.hermes"]);
        assert!(report.code == 1 && report.problems().len() == 2 && leak.is_gone(), "{report}");
    });
}
