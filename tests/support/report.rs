//! What one `reaper --json` said.

use std::fmt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::world::{stderr, stdout};

pub struct Report {
    pub json: Value,
    pub code: i32,
    pub stderr: String,
}

impl Report {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let json = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}{}", stdout(&output), stderr(&output)));
        Self { json, code: output.status.code().unwrap(), stderr: stderr(&output) }
    }

    pub fn launches(&self) -> &[Value] {
        self.json["launches"].as_array().unwrap()
    }

    /// `verdict reason` for each id.
    pub fn verdicts(&self) -> Vec<(String, String)> {
        let mut verdicts: Vec<_> = self
            .launches()
            .iter()
            .map(|launch| (launch["id"].to_string(), words(launch, &["verdict", "reason"])))
            .collect();
        verdicts.sort();
        verdicts
    }

    /// `verdict reason outcome` for each launch, sorted.
    pub fn all(&self) -> Vec<String> {
        let mut all: Vec<_> = self.launches().iter().map(said).collect();
        all.sort();
        all
    }

    /// The one launch whose record or folder is `path`.
    #[track_caller]
    pub fn at(&self, path: impl AsRef<Path>) -> &Value {
        let path = path.as_ref().to_str().unwrap();
        self.one(|launch| launch["record"] == path || launch["dir"] == path)
    }

    #[track_caller]
    pub fn one(&self, wanted: impl Fn(&Value) -> bool) -> &Value {
        let found: Vec<_> = self.launches().iter().filter(|launch| wanted(launch)).collect();
        assert_eq!(found.len(), 1, "{self}");
        found[0]
    }

    /// Asserts the exit code 0, and `verdict reason outcome` of each launch.
    #[track_caller]
    pub fn assert(&self, expected: &[&str]) -> &Self {
        assert_eq!(self.all(), expected, "{self}");
        assert_eq!(self.code, 0, "{self}");
        self
    }

    pub fn problems(&self) -> Vec<String> {
        self.json["problems"]
            .as_array()
            .unwrap()
            .iter()
            .map(|problem| words(problem, &["reason", "path", "message"]))
            .collect()
    }
}

pub fn said(launch: &Value) -> String {
    words(launch, &["verdict", "reason", "outcome"])
}

fn words(object: &Value, keys: &[&str]) -> String {
    keys.iter().map(|key| object[key].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "exit {}: {:.6000}\n{:.2000}", self.code, self.json.to_string(), self.stderr)
    }
}
