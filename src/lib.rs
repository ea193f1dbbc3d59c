//! `reaper` finds what crashed agents leave behind, removes it, and proves that it is gone.
//!
//! This library exists for the binary. Its interface is the command line; see `docs/reference.md`.

mod act;
mod cli;
mod cloud;
mod config;
mod daemon;
mod decide;
mod engines;
#[cfg(fuzzing)]
pub mod fuzz;
mod inventory;
mod launch;
mod machine;
mod os;
mod report;
mod run;
mod service;
mod sources;
mod state;
mod sweep;
mod text;
mod tools;
mod top;

pub use cli::main;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), cases: 1024, failure_persistence: None, ..Config::default() }
}
