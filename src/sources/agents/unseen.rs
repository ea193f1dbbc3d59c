//! What a platform withholds that could keep a leak: the variables of its first process, and its windows.

use itertools::Itertools;

use crate::launch::Kind;
use crate::machine::{Fact, Stat, Unknown, View};
use crate::{engines, tools};

/// Fails if anything unseen bears on `members`, which are the tree under `top` without a browser's helpers.
pub fn rule_out(view: &View, top: &Stat, kind: Kind, members: &[Stat]) -> Fact<()> {
    // They also say where its agent's files are.
    if view.withholds_environment(top.pid) {
        return Err(Unknown(tools::may_ask_to_be_kept(top)));
    }
    let Err(why) = view.shows_windows() else { return Ok(()) };
    let server = if kind == Kind::Server { Some(below_its_wrappers(view, top)?) } else { None };
    for member @ Stat { name, pid, .. } in members {
        // A browser's command line says whether it has a window.
        let is_known =
            is_a_wrapper(view, member)? || tools::is_webdriver(name) || engines::is_debuggable(&view.argv(*pid)?);
        // Its agent's clean exit would have ended the server itself, but not an editor that the server has opened.
        let is_the_server = server.as_ref().is_some_and(|server| server.pid == *pid);
        if !is_known && (!is_the_server || tools::is_an_app(&view.program(*pid)?)) {
            return Err(Unknown(format!("a person may be looking at {name} (pid {pid}): {why}")));
        }
    }
    Ok(())
}

fn below_its_wrappers(view: &View, top: &Stat) -> Fact<Stat> {
    let (tree, mut process) = (view.tree()?, top.clone());
    while is_a_wrapper(view, &process)?
        && let Ok(child) = tree.children(process.pid).exactly_one()
    {
        process = child.clone();
    }
    Ok(process)
}

fn is_a_wrapper(view: &View, process: &Stat) -> Fact<bool> {
    Ok(tools::is_a_runner(tools::titled(&process.name, &view.argv(process.pid)?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::tests::MadeUp;

    /// Each is started under the one before.
    fn passes(kind: Kind, lines: &[&str], change: fn(&mut MadeUp)) -> bool {
        let mut machine = MadeUp::new();
        lines.iter().zip(100..).fold(1, |parent, (line, raw)| machine.start(raw, parent, line).stat.pid.raw());
        change(&mut machine);
        let members = machine.processes.range(100..200).map(|(_, process)| process.stat.clone()).collect_vec();
        rule_out(&machine.view(), &members[0], kind, &members).is_ok()
    }

    fn hide_windows(machine: &mut MadeUp) {
        machine.blind.push("shows_windows");
    }

    #[test]
    fn where_windows_do_not_show_only_a_server_and_its_browsers_may_go() {
        let rows: [(Kind, &[&str], bool); 9] = [
            (Kind::Server, &["node mcp.js"], true),
            (Kind::Server, &["uvx", "uv", "/lib/Python.app/Contents/MacOS/Python mcp.py"], true),
            (Kind::Server, &["node mcp.js", "chromedriver", "chromium --remote-debugging-port=0"], true),
            (Kind::Server, &["node mcp.js", "python3 dialog.py"], false),
            (Kind::Server, &["node mcp.js", "chromium"], false),
            (Kind::Server, &["/Applications/Editor.app/Contents/MacOS/Editor --mcp"], false),
            (Kind::Command, &["node dev.js"], false),
            (Kind::Job, &["bash", "python3 plot.py"], false),
            (Kind::Process, &["node mcp.js"], false),
        ];
        for (kind, lines, may_go) in rows {
            assert_eq!([passes(kind, lines, hide_windows), passes(kind, lines, |_| {})], [may_go, true], "{lines:?}");
        }
        let as_node = |m: &mut MadeUp| (hide_windows(m), m.at(100).stat.name = "node".into()).0;
        assert!(passes(Kind::Server, &["npm~exec~mcp", "node mcp.js"], as_node));
        assert!(!passes(Kind::Server, &["sh", "node mcp.js"], |m| (hide_windows(m), m.start(150, 100, "viewer")).0));
    }

    #[test]
    fn the_first_process_has_to_show_its_environment() {
        let lines = ["sh", "node mcp.js"];
        assert!(!passes(Kind::Server, &lines, |m| m.at(100).is_restricted = true));
        assert!(passes(Kind::Server, &lines, |m| m.at(101).is_restricted = true));
    }
}
