//! The private world in which tests and benchmarks run, and the things that they stage in it.
#![macro_use]
#![allow(
    unsafe_code,
    dead_code,
    unused_imports,
    reason = "stand-ins fork; each user of this module needs a part of it"
)]

// First, since its macros hold only for what follows.
pub mod harm;

pub mod agents;
pub mod daemon;
pub mod hermes;
mod init;
pub mod model;
pub mod process;
pub mod producers;
pub mod report;
pub mod standin;
pub mod terminal;
pub mod world;

pub use hermes::Leak;
pub use process::{Proc, eventually};
pub use report::Report;
pub use world::{World, as_each_user, as_plain_user, as_root};

/// The test binary plays three parts. Two of them fork, so they begin before it has threads.
#[ctor::ctor(unsafe)]
fn play_a_part() {
    if let Ok(habits) = std::env::var(standin::HABITS) {
        standin::play(&habits);
    }
    if std::env::var(world::PART).as_deref() == Ok("init") {
        init::play();
    }
}
