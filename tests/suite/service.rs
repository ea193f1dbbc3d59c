//! The units and plists, `reaper service` and `reaper doctor`.

use crate::prelude::*;
use crate::support::world::PROJECT;

const VERIFY: &str = "systemd-analyze verify --man=no --generators=no";

#[test]
fn the_system_units_verify_and_are_hardened() {
    as_root(|w| {
        let installed = w.sh("mount -t tmpfs tmpfs /usr/local; reaper service install --system --source strays=reap; reaper service install --system --source strays=reap");
        assert!(installed.contains("systemctl restart reaper.service"), "{installed}");
        let unit = fs::read_to_string("/etc/systemd/system/reaper.service").unwrap();
        assert!(unit.contains("\nExecStart=/run/bin/reaper daemon --all-users --source strays=reap\n"));
        assert_eq!(w.sh(&format!("{VERIFY} /etc/systemd/system/reaper* 2>&1 | grep reaper || true")), "");
        for unit in ["reaper", "reaper-sweep"] {
            w.sh(&format!("{VERIFY} /etc/systemd/system/{unit}.service; systemd-analyze security --offline=true --threshold=30 /etc/systemd/system/{unit}.service"));
        }
        w.sh("reaper service uninstall --system; reaper service uninstall --system");
        assert_eq!(w.sh("find /etc/systemd /usr/local -name 'reaper*'"), "");
    });
}

#[test]
fn the_user_unit_names_the_real_binary_whatever_its_path() {
    as_plain_user(|w| {
        let program = private_dir(w.home.join("my 100% $dir é")).join("reaper");
        fs::copy("/run/bin/reaper", &program).unwrap();
        symlink(&program, w.home.join("link")).unwrap();
        let install = |extra: &[&str]| {
            w.command(w.home.join("link"))
                .args(["service", "install"])
                .args(extra)
                .env("HERMES_HOME", "/srv/a \"b\"")
                .output()
                .unwrap()
        };
        let (printed, unit) = (
            stdout(&install(&["--print", "--home", "/srv/$HOME%h"])),
            w.home.join(".config/systemd/user/reaper.service"),
        );
        assert!(
            printed.contains("Environment=\"HERMES_HOME=/srv/a \\\"b\\\"\"\n")
                && printed.contains(" daemon --home \"/srv/$$HOME%%h\"\n")
                && !exists(&unit),
            "{printed}"
        );
        assert_eq!(install(&["--home", "/a\nExecStartPre=/bin/false"]).status.code(), Some(2));
        assert!(install(&["--home", "/srv/$HOME%h"]).status.success() && fs::read_to_string(&unit).unwrap() == printed);
        assert_eq!(w.sh(&format!("XDG_RUNTIME_DIR=~ {VERIFY} --user {unit:?} 2>&1")), "");
        assert_eq!(w.reaper(&["service", "install", "--system"]).status.code(), Some(2));
    });
}

#[test]
fn a_binary_in_a_cache_is_copied_to_a_place_that_lasts() {
    as_plain_user(|w| {
        w.sh("mkdir -p ~/tagged ~/venv; touch ~/{tagged,venv}/CACHEDIR.TAG ~/venv/pyvenv.cfg");
        let copy = w.home.join(".local/share/reaper/bin/reaper");
        for (folder, is_copied) in [("venv", false), (".npm/_npx/1", true), (".cache/uv", true), ("tagged/bin", true)] {
            let program = private_dir(w.home.join(folder)).join("reaper");
            fs::copy("/run/bin/reaper", &program).unwrap();
            let unit = w.sh(&format!("{program:?} service install --print"));
            let named = if is_copied { &copy } else { &program };
            assert!(unit.contains(&format!("ExecStart={} daemon", named.display())) && !exists(&copy), "{unit}");
        }
        w.sh("~/.cache/uv/reaper service install; rm -r ~/.cache");
        assert!(
            w.sh("$(sed -n 's/^ExecStart=//p' ~/.config/systemd/user/reaper.service) --help")
                .contains("Run as a service")
        );
        w.sh("reaper service uninstall");
        assert!(!exists(copy));
    });
}

#[test]
fn the_shipped_plists_parse() {
    as_root(|w| {
        let script = "import plistlib, sys; [print(*plistlib.load(open(name, 'rb'))['ProgramArguments'][1:]) for name in sys.argv[1:]]";
        assert_eq!(w.sh(&format!("python3 -c \"{script}\" {PROJECT}/launchd/*.plist")), "daemon\ndaemon --all-users\n");
    });
}

#[test]
fn doctor_gives_commands_that_fix_what_it_finds() {
    as_plain_user(|w| {
        let findings = || {
            let report = w.json(&["doctor"]);
            let checks = report.json["checks"].as_array().unwrap().iter().filter(|check| check["status"] != "ok");
            // The load is that of the real machine.
            let checks = checks.filter(|check| check["topic"] != "machine");
            (
                report.code,
                checks
                    .map(|check| {
                        (check["topic"].as_str().unwrap().to_owned(), check["fix"].as_str().unwrap().to_owned())
                    })
                    .collect::<Vec<_>>(),
            )
        };
        let home = w.home.join("it's a home");
        w.launch_in(&home, w.idler(""), "");
        symlink(&home, w.hermes()).unwrap();
        chmod(home.join(RECORDS), 0o777);
        chmod(home.join(EPHEMERAL), 0o755);
        root_sh("mount -o remount,hidepid=invisible /proc");
        let (code, found) = findings();
        assert_eq!(
            (code, found.iter().map(|(topic, _)| topic.as_str()).collect::<Vec<_>>()),
            (1, vec!["homes", "homes", "kernel", "service", "sweeps"])
        );
        found[..2].iter().for_each(|(_, fix)| drop(w.sh(fix)));
        root_sh(found[2].1.trim_start_matches("sudo "));
        let _daemon = w.daemon("");
        assert_eq!(findings(), (0, Vec::new()));
    });
}

#[test]
fn doctor_says_how_to_let_the_system_service_write_into_node_exporters_folder() {
    const FOLDER: &str = "/var/lib/prometheus/node-exporter";
    as_root(|w| {
        w.sh("mount -t tmpfs -o mode=755 tmpfs /usr/local; mount -t tmpfs -o mode=755 tmpfs /var/lib; reaper service install --system");
        let unit = fs::read_to_string("/etc/systemd/system/reaper.service").unwrap();
        let capabilities = unit.lines().find_map(|line| line.strip_prefix("CapabilityBoundingSet=")).unwrap();
        let capabilities = capabilities.to_lowercase().replace("cap_", ",+").replace(' ', "");
        let sweep = || w.sh(&format!("setpriv --bounding-set=-all{capabilities} reaper --all-users 2>&1"));
        let check = |user: &World| {
            let report = user.json(&["doctor"]);
            report.json["checks"].as_array().unwrap().iter().find(|check| check["topic"] == "metrics").cloned()
        };
        let ada = World::of("ada");
        ada.sh("mkdir -p ~/.config/reaper; echo 'metrics_file = \"~/own.prom\"' >~/.config/reaper/config.toml");
        assert_eq!([check(w), check(&ada)], [None, None]);

        let file = format!("{FOLDER}/reaper.prom");
        write("/etc/reaper/config.toml", format!("metrics_file = '{file}'"));
        for staging in [
            "true".to_owned(),
            format!("install -d -o bob -g bob {FOLDER}"),
            format!("install -d {FOLDER}; chown bob:bob {FOLDER}/..; chmod 750 {FOLDER}/.."),
        ] {
            w.sh(&format!("rm -rf /var/lib/prometheus; {staging}"));
            let said = sweep();
            assert!(said.contains("could not write the metrics") && !exists(&file), "{staging}: {said}");
            assert_eq!(said.contains("`reaper doctor` says how"), staging != "true", "{said}");
            let advice = check(w).unwrap();
            assert_eq!((&advice["status"], check(&ada).as_ref()), (&json!("advice"), Some(&advice)));
            w.sh(&advice["fix"].as_str().unwrap().replace("sudo ", ""));
            assert!(!sweep().contains("metrics") && check(w).unwrap()["status"] == "ok", "{advice}");
            assert!(World::of("bob").sh(&format!("cat {file}")).contains("reaper_sweeps_total{"));
        }
        write("/etc/reaper/config.toml", "metrics_file = '/etc/reaper.prom'");
        assert!(unit.contains("\nProtectSystem=full\n"));
        assert!(check(w).unwrap()["message"].as_str().unwrap().ends_with("mounts /etc read-only"));
    });
}

#[test]
fn a_bad_config_stops_neither_doctor_nor_an_uninstall() {
    as_plain_user(|w| {
        w.sh("reaper service install");
        w.configure("foo = 1");
        let report = w.json(&["doctor"]);
        let topics: Vec<_> = report.json["checks"].as_array().unwrap().iter().map(|check| &check["topic"]).collect();
        assert!(report.code == 2 && topics[0] == "config" && topics.contains(&&json!("service")), "{report}");
        w.sh("reaper service uninstall");
        assert!(!exists(w.home.join(".config/systemd/user/reaper.service")));
    });
}

#[test]
fn the_system_service_never_runs_a_binary_that_a_user_can_replace() {
    as_root(|w| {
        World::of("ada").sh("cp /run/bin/reaper ~");
        let output = w.command("/home/ada/reaper").args(["service", "install", "--system"]).output().unwrap();
        assert!(output.status.code() == Some(2) && stderr(&output).contains("sudo install /home/ada/reaper "));
        assert!(!exists("/etc/systemd/system/reaper.service"));
    });
}
