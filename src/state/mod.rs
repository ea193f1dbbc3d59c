//! What `reaper` stores: the ledger, and the records that `track` and `run` write.

mod ledger;
pub mod records;
mod store;

pub use ledger::{LastSweep, Ledger, Summary, Teardown, Totals, unix_time};
#[cfg(fuzzing)]
pub use store::parse;
pub use store::{Store, write_in_time};
