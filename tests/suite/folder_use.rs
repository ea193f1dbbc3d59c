//! A folder stays while anybody refers to it, in any way and whatever its source, and goes when they have left.

use crate::prelude::*;
use crate::strays::{STRAY_DIR, stray, temp_profile};
use crate::support::process::EXIT_FIRST_THREAD;
use crate::support::producers::{EAGER, Script};
use crate::track::track;

const IN_USE: &str = "keep dir_in_use none";
const MAP_A_FILE: &str = "file = os.open(dir + '/Default/Cookies', os.O_RDONLY)
assert ctypes.CDLL(None).mmap(None, ctypes.c_size_t(7), 1, 1, file, ctypes.c_long(0)) != -1; os.close(file)";

/// A folder of each source, which the next sweep would remove.
fn abandoned(w: &World) -> [PathBuf; 3] {
    w.configure(EAGER);
    let (owner, tracked) = (w.idler(""), private_dir("/tmp/job"));
    write(tracked.join("Default/Cookies"), "cookies");
    track(w, owner, &["--dir", "/tmp/job"]);
    owner.kill();
    [w.litter().dir, tracked, temp_profile("a")]
}

#[track_caller]
fn assert_kept_until(w: &World, dirs: &[PathBuf; 3], leave: impl FnOnce()) {
    w.sweep(&[]).assert(&[IN_USE; 3]);
    assert!(dirs.iter().all(|dir| exists(dir.join("Default/Cookies"))));
    leave();
    w.sweep(&[]).assert(&[CLEARED, REAPED, STRAY_DIR]);
    assert!(!dirs.iter().any(exists));
}

#[track_caller]
fn assert_kept_by(w: &World, user: impl Fn(&Path) -> Proc) {
    let dirs = abandoned(w);
    let users = dirs.each_ref().map(|dir| user(dir));
    assert_kept_until(w, &dirs, || _ = users.map(Proc::kill));
}

/// The habits find the folder in `dir`.
#[track_caller]
fn assert_kept_by_habits(w: &World, wrapper: &[&str], habits: &str) {
    assert_kept_by(w, |dir| Proc::announced_by(&mut w.python(wrapper, &format!("dir = {dir:?}\n{habits}"))));
}

fn with_arguments(w: &World, arguments: &[&str]) -> Proc {
    Proc::announced_by(w.standin("worker", "").args(arguments))
}

#[test]
fn an_open_file_or_folder() {
    as_each_user(|w| {
        assert_kept_by_habits(w, &[], "file = open(dir + '/Default/Cookies')");
        assert_kept_by_habits(w, &[], "os.open(dir, os.O_PATH)");
    });
}

#[test]
fn a_process_whose_first_thread_has_exited() {
    as_each_user(|w| {
        assert_kept_by(w, |dir| Proc::announced_by(w.python(&[], EXIT_FIRST_THREAD).arg(dir)));
        for habits in ["os.chdir(dir)", "os.open(dir, os.O_PATH)", MAP_A_FILE] {
            assert_kept_by_habits(w, &[], &format!("{habits}\n{EXIT_FIRST_THREAD}"));
        }
    });
}

#[test]
fn a_mapping_whose_descriptor_is_closed() {
    as_each_user(|w| assert_kept_by_habits(w, &[], MAP_A_FILE));
}

#[test]
fn a_program_that_runs_under_another_name() {
    as_each_user(|w| {
        assert_kept_by(w, |dir| {
            w.sh(&format!("cp /bin/sleep {dir:?}/program"));
            let script = format!("echo $$; exec -a worker {dir:?}/program 600");
            let worker = Proc::announced_by(w.command("bash").args(["-c", &script]));
            eventually("it runs", || worker.command_line() == "worker 600 ");
            worker
        });
    });
}

#[test]
fn a_working_directory() {
    as_each_user(|w| assert_kept_by_habits(w, &[], "os.chdir(dir + '/Default')"));
}

const BIND: &str = "server = socket.socket(socket.AF_UNIX); server.bind(dir + '/s'); server.listen()";

#[test]
fn a_bound_socket() {
    as_each_user(|w| {
        assert_kept_by_habits(w, &[], BIND);
        assert_kept_by_habits(w, &[], "s = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); s.bind(dir + '/s')");
        assert_kept_by_habits(w, &[], &format!("{BIND}; hide()"));
    });
}

#[test]
fn a_socket_that_was_bound_by_a_relative_name() {
    as_each_user(|w| assert_kept_by_habits(w, &[], &format!("os.chdir(dir); dir = '.'; {BIND}; os.chdir('/')")));
}

#[test]
fn a_socket_that_was_bound_from_another_network_namespace() {
    as_root(|w| assert_kept_by_habits(w, &["unshare", "--net"], BIND));
}

#[test]
fn a_lock_even_if_its_holder_hides_its_descriptors() {
    as_each_user(|w| {
        for habit in ["flock", "lock", "secretive,flock", "secretive,lock"] {
            assert_kept_by(w, |dir| w.idler(&format!("{habit}={}/Default/busy", dir.display())));
        }
    });
}

#[test]
fn a_bind_mount_of_it() {
    as_each_user(|w| {
        let dirs = abandoned(w);
        for (index, dir) in dirs.iter().enumerate() {
            root_sh(&format!("mkdir -p /run/views/{index}; mount --bind {dir:?} /run/views/{index}"));
        }
        assert_kept_until(w, &dirs, || _ = root_sh("umount /run/views/*"));
    });
}

#[test]
fn a_bind_mount_of_it_in_another_mount_namespace() {
    as_root(|w| {
        assert_kept_by_habits(w, &["unshare", "--mount"], "assert os.system(f'mount --bind {dir} /var/tmp') == 0");
    });
}

#[test]
fn a_file_that_a_container_has_open_through_a_mount_of_its_parent() {
    as_root(|w| {
        let habits = "parent, name = os.path.split(dir); assert os.system(f'mount --bind {parent} /var/log') == 0
file = open(f'/var/log/{name}/Default/Cookies')";
        assert_kept_by_habits(w, &["unshare", "--mount"], habits);
    });
}

#[test]
fn an_absolute_argument_in_any_place() {
    as_each_user(|w| {
        assert_kept_by(w, |dir| with_arguments(w, &[&format!("{}/Default/Cookies", dir.display())]));
        assert_kept_by(w, |dir| with_arguments(w, &["-u", "-v", dir.to_str().unwrap()]));
        assert_kept_by(w, |dir| with_arguments(w, &["-o", &format!("{}/not-yet-written", dir.display())]));
    });
}

#[test]
fn a_relative_argument() {
    as_each_user(|w| {
        for (cwd, way) in [("/", ""), ("/var/tmp", "../../")] {
            assert_kept_by(w, |dir| {
                let argument = Path::new(way).join(dir.strip_prefix("/").unwrap()).join("Default/Cookies");
                Proc::announced_by(w.standin("worker", "").current_dir(cwd).arg(argument))
            });
        }
    });
}

#[test]
fn an_argument_that_leads_through_a_symlink() {
    as_each_user(|w| {
        assert_kept_by(w, |dir| {
            let link = w.home.join(format!("current{}", names_in(&w.home).len()));
            symlink(dir, &link).unwrap();
            with_arguments(w, &[link.join("Default/Cookies").to_str().unwrap()])
        });
    });
}

#[test]
fn any_spelling_of_its_path() {
    as_each_user(|w| {
        for spelling in [
            "./NAME",
            "UP//NAME/Default",
            "UP/./NAME",
            "file://UP/NAME?a",
            "-CNAME",
            r#"eval "ls \"UP/NAME\"""#,
            "file://UP%2FNAME",
            "ls NAME; true",
            "Summarize the logs in UP/NAME. Be brief.",
            "git+file://UP/NAME@main",
            "file://localhostUP/NAME/Default",
            "ls UP/NAME*/Default",
        ] {
            assert_kept_by(w, |dir| {
                let (above, name) = (dir.parent().unwrap(), dir.file_name().unwrap().to_str().unwrap());
                let argument = spelling.replace("NAME", name).replace("UP", above.to_str().unwrap());
                Proc::announced_by(w.standin("worker", "").current_dir(above).arg(argument))
            });
        }
    });
}

#[test]
fn a_link_to_a_file_that_is_yet_to_be_written() {
    as_each_user(|w| {
        assert_kept_by(w, |dir| {
            let link = w.home.join(dir.file_name().unwrap());
            std::os::unix::fs::symlink(dir.join("new.log"), &link).unwrap();
            with_arguments(w, &[link.to_str().unwrap()])
        });
    });
}

#[test]
fn a_layer_of_an_overlay() {
    as_root(|w| {
        let dirs = abandoned(w);
        let layers = dirs.each_ref().map(|dir| dir.join("Default").display().to_string()).join(":");
        root_sh(&format!("mkdir /run/merged; mount -t overlay -o lowerdir={layers} overlay /run/merged"));
        assert_kept_until(w, &dirs, || _ = root_sh("umount /run/merged"));
    });
}

#[test]
fn the_value_of_an_option() {
    as_each_user(|w| assert_kept_by(w, |dir| with_arguments(w, &[&format!("--output={}/out", dir.display())])));
}

#[test]
fn a_path_in_a_shells_script() {
    as_each_user(|w| {
        for rest in ["cat DIR/Default/Cookies", "cd 'DIR'; make", "date >DIR/log"] {
            assert_kept_by(w, |dir| {
                let script = format!("echo $$; kill -STOP $$; {}", rest.replace("DIR", dir.to_str().unwrap()));
                Proc::announced_by(w.command("sh").args(["-c", &script]))
            });
        }
    });
}

#[test]
fn a_path_in_a_shells_script_that_starts_at_home_or_where_the_shell_began() {
    as_each_user(|w| {
        for start in ["~/../..", ".."] {
            assert_kept_by(w, |dir| {
                let script =
                    format!("cd /usr/bin; echo $$; kill -STOP $$; cat {start}{}/Default/Cookies", dir.display());
                let mut parent = w.command("bash");
                Proc::announced_by(parent.args(["-c", r#"cd /run; sh -c "$SCRIPT"; true"#]).env("SCRIPT", script))
            });
        }
    });
}

#[test]
fn a_name_with_punctuation_in_a_script_a_list_or_a_url() {
    as_plain_user(|w| {
        for name in ["job-12:00:01", "build#12", "case[a=1,b=2]", "my job (2)", "R&D"] {
            for mention in ["cat '/tmp/NAME/a'; true", "cd \"NAME\" && make", "file:///tmp/NAME/a?b", "/a:/tmp/NAME:/b"]
            {
                let (owner, dir) = (w.idler(""), private_dir(format!("/tmp/{name}")));
                track(w, owner, &["--dir", dir.to_str().unwrap()]);
                owner.kill();
                let argument = mention.replace("NAME", name);
                let user = Proc::announced_by(w.standin("worker", "").current_dir("/tmp").arg(&argument));
                assert_eq!(w.sweep(&[]).all(), [IN_USE], "{argument}");
                user.kill();
                w.sweep(&[]).assert(&[REAPED]);
            }
        }
    });
}

#[test]
fn an_argument_of_another_users_process() {
    as_each_user(|w| {
        let bob = World::of("bob");
        assert_kept_by(w, |dir| with_arguments(&bob, &["-u", &format!("{}/Default/Cookies", dir.display())]));
    });
}

#[test]
fn a_longer_name_or_the_parent_is_no_use_of_it() {
    as_each_user(|w| {
        for dir in abandoned(w) {
            with_arguments(w, &[&format!("{}.old/file", dir.display()), dir.parent().unwrap().to_str().unwrap()]);
            w.idler(&format!("cd={}", dir.parent().unwrap().display()));
        }
        w.sweep(&[]).assert(&[CLEARED, REAPED, STRAY_DIR]);
    });
}

#[test]
fn the_folder_of_an_orphan_that_still_runs() {
    as_each_user(|w| {
        w.configure(EAGER);
        let (leak, profile) = (w.orphan(""), temp_profile("a"));
        stray(w, &profile, "");
        let files = [&leak.dir, &profile].map(|dir| dir.join("Default/Cookies"));
        let reader = with_arguments(w, &["-f", files[0].to_str().unwrap(), files[1].to_str().unwrap()]);
        let report = w.sweep(&[]);
        assert!(files.iter().all(exists), "{report}");
        reader.kill();
        eventually("they are reaped", || w.json(&[]).launches().is_empty());
        assert!(leak.is_gone() && !exists(profile));
    });
}

#[test]
fn the_profile_of_a_firefox_that_a_script_drives() {
    as_plain_user(|w| {
        w.configure(&format!("{EAGER}[[tools]]\nname = 'mine'\nprefixes = ['puppeteer_dev_firefox_profile-']"));
        let script = "require('puppeteer-core').launch({browser: 'firefox', executablePath: '/usr/bin/firefox-esr'})
            .then(async browser => {
              const page = await browser.newPage();
              for await (const _ of require('readline').createInterface({input: process.stdin}))
                console.log(await page.evaluate('6 * 7'));
            })";
        let mut job = Script::start(w.tool("node").args(["-e", script]));
        let profile = PathBuf::from(w.sh("echo -n /tmp/puppeteer_dev_firefox_profile-*"));
        let report = w.sweep(&[]);
        assert!(exists(profile.join("prefs.js")), "{report}");
        job.assert_works();

        job.process.family().into_iter().for_each(|process| _ = process.kill());
        eventually("its helpers have exited", || running("firefox-esr").is_empty());
        let report = w.json(&[]);
        assert!(!exists(profile), "{report}");
    });
}

#[test]
fn a_file_that_is_open_but_unlinked() {
    as_each_user(|w| {
        assert_kept_by_habits(w, &[], "import tempfile; held = tempfile.TemporaryFile(dir=dir)");
    });
}

#[test]
fn a_program_that_was_found_in_the_folder_by_its_bare_name() {
    as_each_user(|w| {
        assert_kept_by(w, |dir| {
            let bin = private_dir(dir.join("bin"));
            std::os::unix::fs::symlink("/usr/bin/sleep", bin.join("nap")).unwrap();
            let job = Proc::announced_by(w.command("sh").args(["-c", "echo $$; PATH=$0 exec nap 600"]).arg(bin));
            eventually("it runs", || job.command_line() == "nap 600 ");
            job
        });
    });
}

#[test]
fn a_job_that_only_has_reaper_below_it_keeps_the_folders_that_it_names() {
    as_each_user(|w| {
        w.sh("mkdir /tmp/a /tmp/b; sleep 600 & reaper track --owner $! --dir /tmp/a --dir /tmp/b; kill $!; wait");
        write(w.home.join("job"), "reaper; true");
        assert!(
            w.command("sh").arg(w.home.join("job")).args(["--inputs", "/tmp/a,/tmp/b"]).status().unwrap().success()
        );
        assert!(exists("/tmp/a") && exists("/tmp/b"));
    });
}

#[test]
fn the_command_line_that_runs_reaper_keeps_nothing() {
    as_each_user(|w| {
        let abandon = "mkdir /tmp/job; sleep 600 & reaper track --owner $! --dir /tmp/job >&2; kill $!; wait";
        let verdict = w.sh(&format!(
            "{abandon}; timeout 60 reaper --json explain /tmp/job | jq -r .launches[0].verdict; reaper >&2; true"
        ));
        assert!(verdict == "reap\n" && !exists("/tmp/job"), "{verdict}");
    });
}

#[test]
fn an_open_file_of_a_process_that_hides_its_descriptors_keeps_a_folder() {
    as_plain_user(|w| {
        let leak = w.litter();
        let cookies = fs::File::open(leak.dir.join("Default/Cookies")).unwrap();
        let reader = Proc::announced_by(w.standin("reader", "secretive").stdin(cookies));
        w.sweep(&[]).assert(&["keep dir_in_use none"]);
        reader.kill();
        w.sweep(&[]).assert(&[CLEARED]);
    });
}

#[test]
fn a_path_that_leads_through_the_folder_and_out_as_a_venvs_python_does() {
    as_each_user(|w| {
        assert_kept_by(w, |dir| {
            symlink("/usr/bin/python3", dir.join("python")).unwrap();
            with_arguments(w, &[dir.join("python").to_str().unwrap()])
        });
    });
}

#[test]
fn a_relative_argument_of_a_program_that_has_changed_its_directory() {
    as_each_user(|w| {
        for inside in ["/Default/Cookies", ""] {
            assert_kept_by(w, |dir| {
                let (above, path) = (dir.parent().unwrap(), format!("{}{inside}", dir.file_name().unwrap().display()));
                Proc::announced_by(w.standin("worker", "cd=/").current_dir(above).env("PWD", above).arg(path))
            });
        }
    });
}

#[test]
fn a_hidden_holders_file_however_deep_and_whoever_made_it() {
    as_plain_user(|w| {
        let deep = "path = dir + '/a' * 20; os.makedirs(path); [open(f'{path}/{n}', 'w').close() for n in range(2000)]";
        for number in [0, 1999] {
            assert_kept_by_habits(w, &[], &format!("{deep}\nfile = open(path + '/{number}'); hide()"));
        }
        let dirs = abandoned(w);
        let logs = format!("logs = [open(dir + '/log', 'w') for dir in {:?}]; os.setuid(1001)", dirs);
        let service = Proc::announced_by(&mut World::of("root").python(&[], &format!("{logs}\n")));
        dirs.iter().for_each(|dir| _ = root_sh(&format!("chown bob {dir:?}/log")));
        assert_kept_until(w, &dirs, || _ = service.kill());
    });
}

#[test]
fn the_downloads_that_a_tracked_driver_would_remove_on_its_way_out() {
    as_root(|w| {
        let (mut script, owner) = (w.playwright(), w.idler(""));
        track(w, owner, &["--pid", &script.process.pid.to_string()]);
        let name = names_in("/tmp").into_iter().find(|name| name.starts_with("playwright-artifacts")).unwrap();
        let visitor = w.idler(&format!("cd=/tmp/{name}"));
        owner.kill();
        w.sweep(&["--source", "strays=off"]).assert(&[IN_USE]);
        script.assert_works();
        visitor.kill();
        w.sweep(&["--source", "strays=off"]).assert(&[REAPED]);
    });
}

#[test]
fn the_firefox_profile_that_a_tracked_driver_would_remove_on_its_way_out() {
    as_root(|w| {
        let launch = "require('puppeteer-core').launch({browser: 'firefox', executablePath: '/usr/bin/firefox-esr'})";
        let script = format!("{launch}.then(() => console.log(process.pid))");
        let (driver, owner) = (Proc::announced_by(w.tool("node").args(["-e", &script])), w.idler(""));
        track(w, owner, &["--pid", &driver.pid.to_string()]);
        let name = names_in("/tmp").into_iter().find(|name| name.starts_with("puppeteer_dev")).unwrap();
        let visitor = w.idler(&format!("cd=/tmp/{name}"));
        owner.kill();
        w.sweep(&[]).assert(&[IN_USE]);
        visitor.kill();
        w.sweep(&[]).assert(&[REAPED]);
    });
}

#[test]
fn the_profile_that_a_tracked_driver_would_remove_on_its_way_out() {
    as_root(|w| {
        let (mut script, owner) = (w.puppeteer(), w.idler(""));
        track(w, owner, &["--pid", &script.process.pid.to_string()]);
        let name = names_in("/tmp").into_iter().find(|name| name.starts_with("puppeteer_dev")).unwrap();
        let visitor = w.idler(&format!("cd=/tmp/{name}/Default"));
        owner.kill();
        w.sweep(&[]).assert(&[IN_USE]);
        script.assert_works();
        visitor.kill();
        w.sweep(&[]).assert(&[REAPED]);
    });
}
