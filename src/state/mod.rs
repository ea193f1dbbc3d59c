//! What `reaper` stores: the ledger, what was witnessed, and the records that `track` and `run` write.

mod ledger;
pub mod records;
pub mod store;
pub mod witnessed;

pub use ledger::{LastSweep, Ledger, Summary, Teardown, Totals, unix_time};
pub use store::{Store, write_in_time};
