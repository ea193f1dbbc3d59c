//! Reads one of an agent's own JSON files. One that cannot be understood may say anything.

use std::path::Path;
use std::time::SystemTime;

use serde::de::DeserializeOwned;

use crate::machine::{Fact, Trust, Unknown, View};
use crate::text;

const LARGEST: u64 = 1 << 20;

/// With the time at which it was written. `None` when there is no such file.
pub fn read<T: DeserializeOwned>(view: &View, folder: &Path, name: &str) -> Fact<Option<(T, SystemTime)>> {
    let flaw = |why: &dyn std::fmt::Display| Unknown(format!("{} cannot be used: {why}", folder.join(name).display()));
    let Some(root) = view.root(folder, Trust::Temp).map_err(|why| flaw(&why))? else { return Ok(None) };
    let Some((file, bytes)) = view.record(&root, name, LARGEST + 1).map_err(|why| flaw(&why))? else { return Ok(None) };
    if bytes.len() as u64 > LARGEST {
        return Err(flaw(&"it is larger than 1 MiB"));
    }
    let source = text::decode(&bytes).ok_or_else(|| flaw(&"it is not text"))?;
    // The parser's own words would quote what is in the file.
    let parsed = serde_json::from_str(&source).map_err(|error| {
        let what = if error.is_data() { "its shape is unknown" } else { "it is damaged" };
        flaw(&format_args!("{what} (line {}, column {})", error.line(), error.column()))
    })?;
    Ok(Some((parsed, file.meta().modified)))
}
