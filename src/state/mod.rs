//! What `reaper` stores: the ledger, what was witnessed, what is kept, and the records that `track` and `run` write.

pub mod kept;
mod ledger;
pub mod records;
pub mod store;
mod teardowns;
pub mod witnessed;

pub use ledger::{Hold, LastSweep, Ledger, Summary, Teardown, Totals, unix_time};
pub use store::{Store, write_in_time};
pub use teardowns::Teardowns;
