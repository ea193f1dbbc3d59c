//! Writes what Hermes would, for the demo and only in its scratch home.

use std::io;
use std::path::PathBuf;

use serde_json::json;

use super::{EPHEMERAL_ROOT, NAME, RECORDS};
use crate::config::Settings;
use crate::os::process::Fingerprint;
use crate::os::{fs, host};

pub struct StagedLeak {
    pub profile: PathBuf,
    home: PathBuf,
    owner: Fingerprint,
}

/// Makes a home with one ephemeral profile, and narrows `settings` to that home and its records.
pub fn stage_leak(settings: &mut Settings, owner: Fingerprint) -> io::Result<StagedLeak> {
    let home = settings.places.home.join("demo");
    let profile = home.join(EPHEMERAL_ROOT).join("profile");
    fs::make_private_dir(&profile)?;
    fs::make_private_dir(&home.join(RECORDS))?;
    settings.homes = Some(vec![home.clone()]);
    settings.sources.retain(|name, _| name.0 == NAME);
    Ok(StagedLeak { profile, home, owner })
}

impl StagedLeak {
    pub fn record(&self, browser: Fingerprint) -> io::Result<()> {
        let record = json!({
            "owner_pid": self.owner.pid, "owner_start_time": self.owner.start,
            "pid": browser.pid, "start_time": browser.start,
            "user_data_dir": self.profile.to_string_lossy(), "ephemeral": true,
            "ns": host::scope().map_err(io::Error::other)?.label(),
        });
        fs::write_atomically(&self.home.join(RECORDS).join("demo.json"), record.to_string().as_bytes(), 0o600)
    }
}
