//! What people call a program, by its command line. No option, value or script is ever taken: those may be secret.

use std::borrow::Cow;
use std::ffi::OsStr;

use itertools::Itertools;

use super::agents::is_interpreter;
use crate::os::argv::Argv;

const LONGEST: usize = 80;
const MOST_WORDS: usize = 32;
const LAUNCHERS: [&str; 8] = ["npm", "pnpm", "yarn", "npx", "bunx", "uv", "uvx", "pipx"];
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "fish"];
const EXTENSIONS: [&str; 8] = ["js", "mjs", "cjs", "ts", "py", "rb", "sh", "jar"];
/// Names of files, folders and packages that say nothing by themselves.
const BLAND: &str = "index main __main__ cli server app mcp modelcontextprotocol dist build out src lib bin . ..";

/// `vite`, `node e2e.js`, `npm run dev`. `name` is the process's short name.
pub fn program_name(name: &str, argv: &Argv) -> String {
    let words: Vec<Cow<'_, str>> = argv.words().take(MOST_WORDS).map(OsStr::to_string_lossy).collect();
    let (first, arguments) = words.split_first().map_or(("", &[][..]), |(first, rest)| (first, rest));
    let program = first.rsplit('/').next().unwrap_or_default().split([' ', ':']).next().unwrap_or_default();
    let (program, name) = (program.trim_start_matches('-'), short_name(name));
    let whole = if LAUNCHERS.contains(&program) || program == "reaper" {
        with_subcommand(program, arguments)
    } else if runs_scripts(program) {
        with_script(program, arguments).unwrap_or_else(|| program.to_owned())
    } else {
        // The kernel cuts the short name, and a title may be anything.
        if program.starts_with(name) { program } else { name }.to_owned()
    };
    whole.chars().take(LONGEST).collect()
}

/// Node.js names its process after its first thread.
pub fn short_name(name: &str) -> &str {
    if name.ends_with("MainThread") { "node" } else { name }
}

/// Of a [`program_name`]: it only starts another program, which says more.
pub fn is_only_a_launcher(program: &str) -> bool {
    SHELLS.contains(&program) || program.split(' ').next().is_some_and(|first| LAUNCHERS.contains(&first))
}

/// Of a [`program_name`].
pub fn is_a_test_runner(program: &str) -> bool {
    ["pytest", "unittest", "tox", "vitest", "jest", "mocha", "playwright", "cypress", "karma", "wdio"]
        .contains(&program)
}

/// `MCP server searxng`, for an agent's stdio server of this [`program_name`].
pub fn server_name(program: &str) -> String {
    let last = program.rsplit(' ').next().unwrap_or_default();
    if ["lsp", "language-server", "langserver", "analyzer", "gopls", "clangd"].iter().any(|part| last.contains(part)) {
        return format!("language server {last}");
    }
    let says_something = |part: &&str| !part.is_empty() && !is_bland(part) && !EXTENSIONS.contains(part);
    let own = last.split(['-', '_', '/', '.']).filter(says_something).join("-");
    format!("MCP server {}", if own.is_empty() { last } else { &own })
}

fn runs_scripts(program: &str) -> bool {
    is_interpreter(program) || SHELLS.contains(&program) || ["java", "ruby"].contains(&program)
}

fn with_subcommand(program: &str, arguments: &[Cow<'_, str>]) -> String {
    let takes_a_name = program != "reaper" && arguments.first().is_some_and(|it| ["run", "exec"].contains(&&**it));
    let is_plain = |word: &&str| !word.starts_with('-') && !word.contains(['=', ' ']) && !word.contains("://");
    let words = arguments.iter().map(|word| &**word).take(1 + usize::from(takes_a_name));
    [program].into_iter().chain(words.take_while(is_plain)).join(" ")
}

fn with_script(program: &str, arguments: &[Cow<'_, str>]) -> Option<String> {
    let mut words = arguments.iter().map(|word| &**word);
    loop {
        match words.next()? {
            "-m" => return words.next().map(str::to_owned),
            "-r" | "--require" | "--import" | "--loader" | "-cp" | "-classpath" => _ = words.next(),
            "run" | "-jar" => {}
            "-e" | "-p" | "--eval" | "--print" => return None,
            // As in `-c` and `-lc`.
            flags if flags.starts_with('-') && !flags.starts_with("--") && flags.contains('c') && flags.len() < 6 => {
                return None;
            }
            option if option.starts_with('-') => {}
            script => return script_name(program, script).filter(|_| !script.contains(['=', '?', '\n'])),
        }
    }
}

fn script_name(program: &str, path: &str) -> Option<String> {
    let parts: Vec<&str> = path.split('/').collect();
    let in_package = parts.iter().rposition(|part| *part == "node_modules").map(|at| &parts[at + 1..]);
    let (file, folders) = parts.split_last()?;
    let stem = file.rsplit_once('.').filter(|(_, extension)| EXTENSIONS.contains(extension)).map(|(stem, _)| stem);
    Some(match (in_package, stem) {
        (Some([".bin", command]), _) => (*command).to_owned(),
        (Some([scope, package, ..]), _) if scope.starts_with('@') && (is_bland(package) || *package == "test") => {
            scope[1..].to_owned()
        }
        (Some([scope, package, ..]), _) if scope.starts_with('@') => (*package).to_owned(),
        (Some([package, _, ..]), _) => (*package).to_owned(),
        (_, None) => folders.last().filter(|folder| **folder == "bin").map(|_| (*file).to_owned())?,
        (_, Some(stem)) => {
            match folders.iter().rfind(|it| !it.is_empty() && !is_bland(it)).filter(|_| is_bland(stem)) {
                Some(folder) => format!("{program} {folder}/{file}"),
                None => format!("{program} {file}"),
            }
        }
    })
}

fn is_bland(name: &str) -> bool {
    BLAND.split(' ').any(|bland| bland == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: &str, line: &str) -> String {
        program_name(name, &Argv::new(line.replace('|', "\0").into()))
    }

    #[test]
    fn a_program_is_called_what_people_call_it() {
        for (name, line, expected) in [
            ("node-MainThread", "node|/shop/node_modules/.bin/vite|--port|5173", "vite"),
            ("node", "node|--import|tsx|/shop/node_modules/next/dist/bin/next|dev", "next"),
            ("node", "node|/a/node_modules/@playwright/mcp/cli.js", "playwright"),
            ("node", "/usr/bin/node|--expose-gc|e2e.js|secret", "node e2e.js"),
            ("node", "node|/opt/searxng/dist/index.js", "node searxng/index.js"),
            ("pytest", "/venv/bin/python3|/venv/bin/pytest|-x", "pytest"),
            ("python3", "python3|-u|-m|http.server|80", "http.server"),
            ("npm run dev", "npm run dev", "npm run dev"),
            ("chromium", "/usr/lib/chromium/chromium --headless", "chromium"),
            ("chromium-headle", "/usr/bin/chromium-headless-shell|--x", "chromium-headless-shell"),
            ("bash", "-bash", "bash"),
            ("kworker/0:1", "", "kworker/0:1"),
        ] {
            assert_eq!(named(name, line), expected, "{line}");
        }
    }

    #[test]
    fn no_value_or_script_is_shown() {
        for (name, line, expected) in [
            ("node", "node|-e|fetch('/secret.js')", "node"),
            ("node", "node|--token|se/cret|server.js", "node"),
            ("bash", "bash|-lc|KEY=secret ./run.sh", "bash"),
            ("uvx", "uvx|mcp-server-x|secret", "uvx mcp-server-x"),
            ("npx", "npx|--key|secret", "npx"),
            ("worker", "key=secret worker", "worker"),
        ] {
            assert_eq!(named(name, line), expected, "{line}");
        }
        assert_eq!(named("node", &format!("node|{}.js", "x".repeat(1 << 20))).len(), LONGEST);
    }

    #[test]
    fn a_server_is_called_after_what_it_serves() {
        let programs = ["mcp-searxng", "mcp_server_time", "node searxng/index.js", "node mcp.js", "pylsp"];
        let expected = ["MCP server searxng", "MCP server time", "MCP server searxng", "MCP server mcp.js"];
        assert_eq!(programs.map(server_name)[..], [&expected[..], &["language server pylsp"]].concat());
    }
}
