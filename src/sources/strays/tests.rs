//! Who holds a browser, on a made-up machine.

use super::drivers::Chain;
use crate::machine::tests::{MadeUp, pid};

const BROWSER: i32 = 500;
const MCP: &str = "node /lib/@playwright/mcp/cli.js";

/// The links above the browser, and who holds them.
fn chain(stage: fn(&mut MadeUp)) -> String {
    let mut machine = MadeUp::new();
    machine.start(BROWSER, 1, "chromium");
    stage(&mut machine);
    let Chain { links, holder } = Chain::above(&machine.view(), &machine.processes[&BROWSER].stat);
    let holder = match holder {
        Ok(holder) => holder.map_or("orphan".to_owned(), |holder| format!("held by {}", holder.pid)),
        Err(doubt) => format!("{:?}", doubt.reason),
    };
    links.iter().map(|link| format!("{} ", link.pid)).collect::<String>() + &holder
}

/// Starts each under the one before, from pid 100 on, and the browser under the last.
fn under(machine: &mut MadeUp, lines: &[&str]) {
    let parent = lines.iter().zip(100..).fold(1, |parent, (line, raw)| machine.start(raw, parent, line).stat.pid.raw());
    machine.start(BROWSER, parent, "chromium");
}

fn driver_with_closed_input(machine: &mut MadeUp) {
    machine.start(1, 0, "python3");
    under(machine, &["chromedriver"]);
    machine.pipe((0, 0), (100, 0));
}

#[test]
fn an_orphan_is_told_from_a_child() {
    type Row = (fn(&mut MadeUp), &'static str);
    let rows: &[Row] = &[
        (|_| {}, "orphan"),
        (|m| under(m, &["python3 job.py"]), "held by 100"),
        (|m| under(m, &["conmon"]), "orphan"),
        (|m| under(m, &["Relay(42)"]), "orphan"),
        (|m| under(m, &["initiator"]), "held by 100"),
        (|m| m.at(BROWSER).stat.parent = None, "PartialMatch"),
        (|m| m.at(BROWSER).stat.parent = Some(pid(77)), "Busy"),
        (|m| m.at(BROWSER).environment = "SYSTEMD_EXEC_PID=500".into(), "held by 1"),
        (|m| m.at(BROWSER).environment = "SYSTEMD_EXEC_PID=400".into(), "orphan"),
        (|m| _ = m.start(1, 0, "init /usr/bin/chromium"), "held by 1"),
        (|m| _ = m.start(1, 0, "node-MainThread"), "held by 1"),
        (|m| _ = m.start(1, 0, "supervisor"), "orphan"),
        (|m| (m.start(1, 0, "python3").user, under(m, &["chromedriver"])).1, "100 held by 1"),
        (driver_with_closed_input, "100 held by 1"),
        (|m| (driver_with_closed_input(m), m.at(100).stat.group = Some(pid(77))).1, "100 orphan"),
        (|m| (m.start(1, 0, "python3").user, m.start(BROWSER, 1, "Xvfb").user, ()).2, "held by 1"),
        // Drivers and wrappers
        (|m| under(m, &["chromedriver"]), "100 orphan"),
        (|m| under(m, &["python3", "chromedriver"]), "101 held by 100"),
        (|m| under(m, &["npx", "sh -c mcp~--headless", MCP]), "102 101 100 orphan"),
        (|m| under(m, &["npm~exec", MCP]), "101 held by 100"),
        (|m| (under(m, &["npm", MCP]), m.at(100).stat.name = "npm exec mcp".into()).0, "101 100 orphan"),
        (|m| under(m, &["sh -c mcp;~report", MCP]), "101 held by 100"),
        (|m| under(m, &["sh -e job.sh", MCP]), "101 held by 100"),
        (|m| under(m, &["perl -c mcp", MCP]), "101 held by 100"),
        (|m| under(m, &["node agent.js --mcp playwright-mcp"]), "held by 100"),
        (|m| (under(m, &["npx", MCP]), m.start(300, 100, "other")).0, "101 held by 100"),
        (|m| (under(m, &["chromedriver"]), m.at(100).user = 7).0, "held by 100"),
        (|m| _ = m.start(1, 0, "chromedriver"), "orphan"),
        (|m| under(m, &["npx"; 9]), "108 107 106 105 104 103 102 101 held by 100"),
        // A tmux pane's own command
        (|m| (under(m, &["tmux:"]), m.at(BROWSER).leads_a_session()).0, "held by 100"),
        (|m| under(m, &["tmux:"]), "orphan"),
        (
            |m| (under(m, &["tmux:"]), m.at(BROWSER).leads_a_session().stat.pid, m.pipe((BROWSER, 2), (0, 0))).0,
            "orphan",
        ),
        (|m| (under(m, &["conmon"]), m.at(BROWSER).leads_a_session()).0, "orphan"),
        // A small init's own program, whatever it has become
        (|m| under(m, &["tini entry"]), "held by 100"),
        (|m| under(m, &["tini"]), "orphan"),
        (|m| (under(m, &["tini entry"]), m.start(300, 100, "app")).0, "orphan"),
        (|m| (under(m, &["tini entry"]), m.start(600, 100, "later").leads_a_session()).0, "held by 100"),
        (
            |m| (under(m, &["tini entry"]), m.start(300, 100, "old").user, m.at(BROWSER).leads_a_session()).0,
            "held by 100",
        ),
        (
            |m| {
                (
                    under(m, &["tini entry"]),
                    m.start(300, 100, "app").leads_a_session().user,
                    m.at(BROWSER).leads_a_session(),
                )
                    .0
            },
            "orphan",
        ),
        // A subreaper of unknown name
        (|m| (under(m, &["python3"]), m.at(BROWSER).stat.session = Some(pid(77))).0, "orphan"),
        (|m| (under(m, &["python3"]), m.at(BROWSER).leads_a_session()).0, "held by 100"),
        (|m| (under(m, &["python3"]), m.pipe((0, 0), (BROWSER, 0))).0, "orphan"),
        (|m| (under(m, &["python3"]), m.pipe((BROWSER, 2), (0, 0))).0, "held by 100"),
        (|m| (under(m, &["python3"]), m.pipe((0, 0), (BROWSER, 0)), m.pipe((BROWSER, 2), (100, 5))).0, "held by 100"),
        (|m| (under(m, &["python3"]), m.pipe((0, 0), (BROWSER, 0)), m.pipe((BROWSER, 2), (9000, 5))).0, "orphan"),
        (
            |m| {
                (
                    under(m, &["python3"]),
                    m.pipe((0, 0), (BROWSER, 0)),
                    m.at(100).descriptors = m.processes[&BROWSER].descriptors.clone(),
                )
                    .0
            },
            "held by 100",
        ),
        (|m| (m.start(1, 0, "supervisor").user, m.pipe((1, 5), (BROWSER, 0))).1, "held by 1"),
        (|m| (m.start(1, 0, "supervisor").user, m.pipe((BROWSER, 2), (1, 5))).1, "orphan"),
        (|m| (under(m, &["python3"]), m.at(BROWSER).is_hidden = true).0, "Unknown"),
    ];
    for (index, (stage, expected)) in rows.iter().enumerate() {
        assert_eq!(chain(*stage), *expected, "row {index}");
    }
}
