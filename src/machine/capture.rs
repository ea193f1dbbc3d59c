//! Takes out of a view what could be secret, so that it can be handed to others.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::Path;

use serde_json::Value;

use super::View;
use super::questions::Machine;
use crate::{engines, text, tools};

pub(super) fn no_machine() -> Box<dyn Machine> {
    struct Absent;
    impl Machine for Absent {}
    Box::new(Absent)
}

impl View {
    /// Leaves of command lines, files and daemons' answers only what a verdict can rest on.
    /// Of other variables and of the paths in arguments, only known ones and existing ones are ever kept.
    pub fn forget_secrets(&self) {
        let programs: HashSet<String> =
            self.processes().iter().flat_map(|all| all.iter()).map(|(_, process)| process.name.clone()).collect();
        let answers = &self.answers;
        answers.argv.rewrite(|argv| *argv = argv.rewritten(|word, before| public_word(word, before, &programs).into()));
        answers.environment.rewrite(|its| _ = its.0.entry("BU_BROWSER_ID".into()).and_modify(|id| *id = "?".into()));
        answers.environment.rewrite(|its| {
            for (_, address) in its.0.iter_mut().filter(|(name, _)| tools::HARNESS_TARGETS.contains(&name.as_str())) {
                *address = format!("ws://host:{}", tools::port_in(&address.to_string_lossy()).unwrap_or(0)).into();
            }
        });
        answers.ask.rewrite(|answer| *answer = public_content(answer));
        answers.record.rewrite(|read| read.iter_mut().for_each(|(_, bytes)| *bytes = public_content(bytes)));
    }
}

fn public_word(word: &OsStr, before: Option<&OsStr>, programs: &HashSet<String>) -> String {
    let (path, word) = (Path::new(word), word.to_string_lossy());
    let Some(before) = before else {
        // A title may be anything, and have arguments in it.
        let program = word.split(' ').next().and_then(|program| Path::new(program).file_name()).unwrap_or_default();
        return program.to_string_lossy().split([':', '=', '?']).next().unwrap_or_default().to_owned() + "?";
    };
    let option = word.split('=').next().unwrap_or_default();
    let is_option = (option.starts_with("--") || (option.starts_with('-') && option.len() == 2))
        && option.bytes().all(|byte| byte == b'-' || byte.is_ascii_lowercase());
    let known =
        tools::MCP_SCRIPTS.into_iter().chain(tools::CLI_DAEMONS).chain([tools::HARNESS_MODULE, "serve", "127.0.0.1"]);
    let program =
        known.chain(programs.iter().map(String::as_str)).find(|known| !known.is_empty() && path.ends_with(known));
    match program {
        _ if engines::is_public_argument(&word, &before.to_string_lossy()) => word.into_owned(),
        _ if before == "--port" && word.parse::<u16>().is_ok() => word.into_owned(),
        _ if is_option => option.to_owned(),
        Some(program) => program.to_owned(),
        // Whether a shell's script is one command bears on a verdict.
        None if word.contains([';', '&', '|', '\n']) => "?;?".to_owned(),
        None => "?".to_owned(),
    }
}

fn public_content(bytes: &[u8]) -> Vec<u8> {
    fn keep_known(value: &mut Value, key: &str) {
        const KNOWN: &str = "id inner_ids ns user_data_dir home_key path home tmpdir namespace folders socket_folders \
            part hold exit rivals agent state version procStart pidDomain jobId sessionId resumeSessionId \
            movedFromSessionId";
        match value {
            Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| keep_known(value, key)),
            Value::Array(items) => items.iter_mut().for_each(|item| keep_known(item, key)),
            Value::String(session) if key == "remotes" => {
                *session = format!("{}:x", session.split(':').next().unwrap_or_default())
            }
            Value::String(other) if !KNOWN.split(' ').any(|known| known == key) => *other = "?".to_owned(),
            _ => {}
        }
    }
    if tools::is_on_screen(bytes) {
        return bytes.to_vec();
    }
    let Some(mut value) = text::decode(bytes).and_then(|source| serde_json::from_str::<Value>(&source).ok()) else {
        return b"?".to_vec();
    };
    keep_known(&mut value, "");
    value.to_string().into_bytes()
}
