//! The sweeps of all users, as one report.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::metrics::Digest;
use crate::os::account::Account;
use crate::text::printable;

/// What a child prints. It ran as its user, so root trusts none of it.
#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub json: Value,
    pub table: String,
    pub digest: Digest,
    pub code: u8,
}

#[derive(Default)]
pub struct Merged {
    pub launches: Vec<Value>,
    pub problems: Vec<Value>,
    pub summary: BTreeMap<String, usize>,
    pub tables: Vec<String>,
    pub digests: BTreeMap<String, Digest>,
    pub codes: Vec<u8>,
}

impl Merged {
    pub fn add(&mut self, account: &Account, answer: io::Result<Answer>) {
        let answer = answer.unwrap_or_else(|error| {
            let message = format!("this user's sweep did not finish: {error}");
            let problem = json!({"path": account.home.to_string_lossy(), "reason": "unknown", "message": message});
            let digest = Digest { problems: 1, ..Digest::default() };
            Answer { json: json!({"problems": [problem]}), table: message, digest, code: 1 }
        });
        let before = self.launches.len() + self.problems.len();
        for (key, list) in [("launches", &mut self.launches), ("problems", &mut self.problems)] {
            list.extend(of_user(account, &answer.json[key]));
        }
        for (state, count) in answer.digest.by_source.iter().flat_map(|summary| summary.by_state()) {
            let sum = self.summary.entry(state).or_default();
            *sum = sum.saturating_add(count);
        }
        if self.launches.len() + self.problems.len() > before {
            self.tables.push(headed(account, &answer.table));
        }
        self.codes.push(answer.code);
        self.digests.insert(account.name.clone(), answer.digest);
    }
}

/// The objects in `list`, each with the field `user`.
pub fn of_user(account: &Account, list: &Value) -> Vec<Value> {
    let objects = list.as_array().into_iter().flatten().filter_map(Value::as_object).cloned();
    objects.map(|it| it.into_iter().chain([("user".into(), json!(account.name))]).collect()).collect()
}

pub fn headed(account: &Account, text: &str) -> String {
    let lines: Vec<String> = text.lines().map(printable).collect();
    format!("User {}:\n{}", printable(&account.name), lines.join("\n"))
}
