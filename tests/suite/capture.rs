//! `reaper doctor --capture`, and working out its verdicts again.

use crate::prelude::*;
use crate::strays::stray;
use crate::support::producers::EAGER;

fn capture(w: &World) -> String {
    let output =
        w.reaper_command(&["doctor", "--capture", "/dev/shm/view.json"]).env("TOKEN", "/SECRET").output().unwrap();
    assert!(output.status.success(), "{}{}", stdout(&output), stderr(&output));
    fs::read_to_string("/dev/shm/view.json").unwrap()
}

#[test]
fn a_capture_gives_the_same_verdicts_when_the_machine_is_gone() {
    as_each_user(|w| {
        w.configure(EAGER);
        let (healthy, orphan, used, served) =
            (w.launch(""), w.real_launch(&w.hermes()), w.litter(), w.orphan("listen=127.0.0.1:9001"));
        let others = [
            w.idler(&format!("cd={}", used.dir.display())),
            w.idler("connect=127.0.0.1:9001"),
            w.agent_browser("a", &[]),
        ];
        let lone = stray(w, &private_dir("/tmp/puppeteer_dev_profile-Ab12Cd"), "listen");
        orphan.owner.kill();
        let live = w.json(&["--dry-run"]);
        let kept =
            ["keep client_connected none", "keep dir_in_use none", "keep owner_alive none", "keep recently_used none"];
        live.assert(&[&kept[..], &["reap owner_dead planned", "reap stray planned"]].concat());
        capture(w);

        [healthy.owner, orphan.browser, served.browser, lone]
            .iter()
            .chain(&others)
            .for_each(|process| _ = process.kill());
        fs::remove_dir_all(w.hermes()).unwrap();
        assert_eq!(w.json(&["replay", "/dev/shm/view.json"]).verdicts(), live.verdicts());
    });
}

#[test]
fn no_secret_reaches_a_capture() {
    as_root(|w| {
        let dir = ephemeral_dir(&w.hermes(), w.dead());
        let arguments = [
            "--api-key",
            "SECRET",
            "--token=SECRET",
            "-pSECRET",
            "https://ada:SECRET@localhost/",
            "/SECRET",
            "a; SECRET",
            "--database=postgres://a:SECRET@localhost",
            "--pin",
            "48213",
        ];
        let mut browser = w.standin("chromium", "");
        browser
            .arg(format!("--user-data-dir={}", dir.display()))
            .args(arguments)
            .env("API_KEY", "SECRET")
            .env("BU_BROWSER_ID", "SECRET");
        std::os::unix::process::CommandExt::arg0(&mut browser, "worker --password SECRET");
        Leak::record(&w.hermes(), w.dead(), Proc::announced_by(&mut browser), dir).set("devtools", "/devtools/SECRET");
        let joined = "chromium --remote-debugging-port=0 --user-data-dir=/tmp/gone localhost/?key=SECRET --token=SECRET https://ada:SECRET@localhost/";
        Proc::announced_by(std::os::unix::process::CommandExt::arg0(&mut w.standin("chromium", ""), joined));
        write(w.home.join(".config/browser-harness/runtime/bu-a.pid"), "99999");
        write(w.home.join(".config/browser-harness/tmp/bu-a.log"), "connecting to wss://localhost/?key=SECRET");
        let captured = capture(w);
        // Command lines and files are written as numbers.
        let as_numbers = b"SECRET".map(|byte| byte.to_string()).join(",");
        assert!(!captured.contains("SECRET") && !captured.contains(&as_numbers));
        // As an argument: the hash in this program's name may have the same digits.
        assert!(!captured.contains(&format!(",{}", b"\x0048213".map(|byte| byte.to_string()).join(","))));
        assert!(captured.contains(&b"--api-key".map(|byte| byte.to_string()).join(",")), "the command line is in it");
    });
}

#[test]
fn a_file_that_is_no_capture_is_named() {
    as_root(|w| {
        for content in ["", "{\"version\": 2}", "{\"version\": 1}"] {
            write("/tmp/view.json", content);
            let output = w.reaper(&["replay", "/tmp/view.json"]);
            assert!(
                output.status.code() == Some(2) && stderr(&output).contains("/tmp/view.json: "),
                "{}",
                stderr(&output)
            );
        }
    });
}
