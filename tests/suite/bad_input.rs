//! Files as they really come: huge, odd, or saved by an editor.

use crate::prelude::*;

#[test]
fn huge_and_deep_records_are_refused_by_name_under_a_memory_cap() {
    as_each_user(|w| {
        let leak = w.orphan("");
        let records = w.hermes().join(RECORDS);
        fs::File::create(records.join("huge.json")).unwrap().set_len(64 << 30).unwrap();
        write(records.join("deep.json"), format!("{{\"a\":{}{}}}", "[".repeat(30_000), "]".repeat(30_000)));
        backdate(&records, "1 day ago");
        let report = Report::of(w.command("prlimit").args(["--data=67108864", "reaper", "--json"]));
        report.assert(&[REAPED, "refuse bad_record none", "refuse bad_record none"]);
        assert_eq!(report.at(records.join("huge.json"))["message"], "huge.json: it is larger than 64 KiB");
        assert!(leak.is_gone());
    });
}

#[test]
fn a_record_saved_by_an_editor_reads_like_a_clean_one() {
    as_root(|w| {
        for utf16 in [false, true] {
            let leak = w.orphan("");
            leak.set("added_by_a_newer_hermes", json!({"é": [1]}));
            let record: Value = serde_json::from_slice(&fs::read(&leak.record).unwrap()).unwrap();
            let saved = format!("\u{feff}{record:#}\n").replace('\n', "\r\n");
            write(
                &leak.record,
                if utf16 { saved.encode_utf16().flat_map(u16::to_le_bytes).collect() } else { saved.into_bytes() },
            );
        }
        w.configure("\u{feff}# é\r\ngrace = \"1s\"\r\n");
        w.sweep(&[]).assert(&[REAPED; 2]);
    });
}

#[test]
fn a_deep_wide_and_read_only_folder_is_removed_with_few_descriptors() {
    as_each_user(|w| {
        let leak = w.orphan("");
        let script = "import os\nos.mkdir('wide')\nfor i in range(40000): os.close(os.open(f'wide/{i}', os.O_CREAT))\n\
                      for mode in (0o000, 0o500, 0o300):\n os.makedirs(f'{mode}/a/b'); os.chmod(f'{mode}/a', mode); os.chmod(f'{mode}', mode)\n\
                      os.mkfifo(b'\\xff\\n')\n\
                      for i in range(5000): os.mkdir('deep'); os.chmod('.', 0o500); os.chdir('deep')";
        assert!(w.command("python3").args(["-c", script]).current_dir(&leak.dir).status().unwrap().success());
        Report::of(w.command("prlimit").args(["--nofile=80", "reaper", "--json"])).assert(&[REAPED]);
        assert!(leak.is_gone());
    });
}

#[test]
fn a_bad_config_gives_exit_2_and_its_line() {
    as_root(|w| {
        let leak = w.orphan("");
        let faults = [
            "graec = '5s'",
            "grace = 'soon'",
            "grace = 5",
            "max_failures = 0",
            "schedule = '61 * * * *'",
            "schedule = '* *'",
            "schedule = '0 0 30 2 *'",
            "homes = ['relative']",
            "version = 2",
            "sources.herpes = 'reap'",
            "sources.hermes = 'kill'",
            "protect.ports = [70000]",
            "protect.port = []",
            "tools = [{name = 'x', prefixes = ['']}]",
            "= broken",
        ];
        for fault in faults {
            w.configure(&format!("# a comment\n\n{fault}\n"));
            let output = w.reaper(&[]);
            assert!(
                output.status.code() == Some(2) && stderr(&output).contains("config.toml, line 3: "),
                "{fault}: {}",
                stderr(&output)
            );
        }
        w.configure("");
        chmod(w.home.join(".config/reaper/config.toml"), 0o666);
        assert!(stderr(&w.reaper(&[])).contains("anyone can write to it") && leak.is_untouched());
    });
}

#[test]
fn a_bad_flag_gives_exit_2_and_its_name() {
    as_root(|w| {
        let leak = w.orphan("");
        for flags in [
            "--dryrun",
            "--source hermes",
            "--source nope=reap",
            "--source hermes=kill",
            "--grace soon",
            "--exit-code",
            "--dry-run retry --all",
        ] {
            let words: Vec<_> = flags.split(' ').collect();
            let output = w.reaper(&words);
            assert!(
                output.status.code() == Some(2) && stderr(&output).contains(words[0]),
                "{flags}: {}",
                stderr(&output)
            );
        }
        for file in ["/missing.toml", "/dev/zero", "/tmp"] {
            let output = w.reaper(&["--config", file]);
            assert!(output.status.code() == Some(2) && stderr(&output).contains(file), "{}", stderr(&output));
        }
        assert!(leak.is_untouched());
    });
}
