//! A name alone proves nothing: a guessed folder needs a tool's exact shape and content, and an age of its own.

use crate::prelude::*;
use crate::strays::{STRAY_DIR, profile_at, stray};
use crate::support::producers::EAGER;

const UUID: &str = "3f9a1c20-d4e5-4b6a-8c7d-0e1f2a3b4c5d";
const BEFORE_SIX: [&str; 4] = [
    "puppeteer_dev_chrome_profile-",
    "puppeteer_dev_profile-",
    "playwright_chromiumdev_profile-",
    "org.chromium.Chromium.scoped_dir.",
];
const BEFORE_UUID: [&str; 2] = ["agent-browser-chrome-", "agent-browser-profile-"];

fn paths(prefixes: &[&str], endings: &[&str]) -> Vec<PathBuf> {
    prefixes.iter().flat_map(|prefix| endings.iter().map(move |end| format!("/tmp/{prefix}{end}").into())).collect()
}

fn generated() -> Vec<PathBuf> {
    [paths(&BEFORE_SIX, &["aB3xZ9"]), paths(&BEFORE_UUID, &[UUID])].concat()
}

#[track_caller]
fn assert_a_sweep_changes_nothing(w: &World) {
    let before = w.sh("find /tmp");
    let report = w.sweep(&[]);
    assert_eq!(w.sh("find /tmp"), before, "{report}");
}

#[test]
fn a_generated_name_goes_with_a_profile_in_it_or_nothing() {
    as_each_user(|w| {
        w.configure(EAGER);
        for content in ["Default/Cookies", "Local State", ""] {
            for dir in generated().into_iter().map(private_dir).filter(|_| !content.is_empty()) {
                write(dir.join(content), "{}");
            }
            let report = w.sweep(&[]);
            assert!(report.code == 0 && names_in("/tmp").is_empty(), "{content}: {report}");
        }
    });
}

#[test]
fn a_profile_whose_name_only_starts_like_a_tools_stays() {
    as_each_user(|w| {
        w.configure(EAGER);
        let not_six = paths(&BEFORE_SIX, &["", "work", "aB3xZ", "aB3xZ9q", "my-own", "aB3xZ9.bak", "büros"]);
        let no_uuid =
            paths(&BEFORE_UUID, &["work", "aB3xZ9", &UUID[1..], &format!("{UUID}-saved"), &UUID.replace('f', "g")]);
        [not_six, no_uuid].concat().into_iter().for_each(|path| _ = profile_at(path));
        private_dir("/tmp/playwright-artifacts-of-last-week");
        assert_a_sweep_changes_nothing(w);
    });
}

#[test]
fn a_generated_name_with_something_else_in_it_stays() {
    as_each_user(|w| {
        w.configure(EAGER);
        generated().into_iter().for_each(|dir| write(private_dir(dir).join("main.py"), "uncommitted"));
        assert_a_sweep_changes_nothing(w);
        w.sh("rm /tmp/*/main.py");
        w.sweep(&[]);
        assert!(names_in("/tmp").is_empty());
    });
}

#[test]
fn a_named_profile_stays_under_a_browser_that_was_abandoned() {
    as_each_user(|w| {
        w.configure(EAGER);
        for path in ["/tmp/agent-browser-profile-work", "/tmp/puppeteer_dev_chrome_profile-work"] {
            stray(w, &profile_at(path), "");
        }
        assert_a_sweep_changes_nothing(w);
    });
}

#[test]
fn a_prefix_in_the_config_stands_for_shape_and_content() {
    as_each_user(|w| {
        w.configure(&format!("{EAGER}[[tools]]\nname = 'mine'\nprefixes = ['render-', 'agent-browser-profile-ci']"));
        for name in ["render-1", "render-any thing", "agent-browser-profile-ci7"] {
            write(private_dir(Path::new("/tmp").join(name)).join("out.pdf"), "");
        }
        w.sweep(&[]).assert(&[STRAY_DIR; 3]);
        assert!(names_in("/tmp").is_empty());
    });
}

/// `arrive` puts `/tmp/saved`, which is older than `min_age` in every way, at `$new`.
#[track_caller]
fn assert_young_after(w: &World, arrive: &str) {
    w.configure("min_age = '2s'\nsources.strays = 'reap'");
    backdate(profile_at("/tmp/saved"), "yesterday");
    std::thread::sleep(Duration::from_millis(2100));
    let new = &generated()[0];
    w.sh(&format!("new={new:?}; {arrive}"));
    w.json(&[]).assert(&["keep too_young none"]);
    eventually("it is reaped", || w.json(&[]).all() == [STRAY_DIR]);
    assert!(!exists(new));
}

#[test]
fn a_copy_that_keeps_its_times_is_young() {
    as_root(|w| assert_young_after(w, "cp -a /tmp/saved $new"));
}

#[test]
fn an_unpacked_profile_is_young() {
    as_plain_user(|w| assert_young_after(w, "mkdir $new; tar -C /tmp/saved -c . | tar -C $new -x"));
}

#[test]
fn an_old_profile_that_was_moved_into_place_is_young() {
    as_plain_user(|w| assert_young_after(w, "mv /tmp/saved $new"));
}

#[test]
fn a_folder_that_is_named_like_a_hermes_session_stays_with_something_else_in_it() {
    as_each_user(|w| {
        let dirs =
            ["h_0123456789", "h_notes", "cdp_notes"].map(|name| private_dir(format!("/tmp/agent-browser-{name}")));
        dirs.iter().for_each(|dir| write(dir.join("main.py"), "uncommitted"));
        backdate("/tmp", "2 days ago");
        assert_a_sweep_changes_nothing(w);

        fs::remove_file(dirs[0].join("main.py")).unwrap();
        backdate("/tmp", "2 days ago");
        w.sweep(&[]);
        assert_eq!(dirs.map(exists), [false, true, true]);
    });
}
