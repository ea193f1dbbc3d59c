//! `reaper doctor --capture`: all that a dry run's verdicts rest on, in a file from which they can be worked out again.

use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Exit, Failure};
use crate::config::Settings;
use crate::machine::View;
use crate::os::fs;
use crate::report::{json, terminal};
use crate::sources::Context;
use crate::state::{Ledger, Store};
use crate::{sweep, tools};

const VERSION: u32 = 1;
const LARGEST: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
struct Capture {
    version: u32,
    settings: Arc<Settings>,
    ledger: Ledger,
    view: Arc<View>,
}

/// `context` is that of a dry run that has ended.
pub fn write(path: &Path, Context { settings, view }: &Context) -> io::Result<()> {
    view.forget_secrets();
    let mut settings = Arc::clone(settings);
    // The other variables of this process may be secret.
    Arc::make_mut(&mut settings).places.variables.retain(|name, _| tools::is_known_variable(name));
    let ledger = Store::peek(&settings.places.state_dir()).ledger;
    let capture = Capture { version: VERSION, ledger, settings, view: Arc::clone(view) };
    fs::write_atomically(path, &serde_json::to_vec(&capture)?, 0o600)
}

/// Prints the dry run of a capture. Nothing of this machine is read, and nothing is changed.
pub fn replay(path: &Path) -> Exit {
    let read = || {
        let (bytes, _) = fs::read_bounded(path, LARGEST)?;
        let whole: serde_json::Value =
            serde_json::from_str(&crate::text::decode(&bytes).ok_or(io::ErrorKind::InvalidData)?)?;
        if whole["version"] != VERSION {
            return Err(io::Error::other(format!("it is no capture of version {VERSION}")));
        }
        Ok(serde_json::from_value(whole)?)
    };
    let Capture { settings, ledger, view, .. } =
        read().map_err(|error| Failure::usage(format!("{}: {error}", path.display())))?;
    let mut sweep = sweep::audit(&Arc::new(Context { settings, view }), &ledger);
    sweep.describe(|_| true);
    terminal::print(json::sweep(&sweep));
    Ok(0)
}
