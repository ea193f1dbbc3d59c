//! What XNU's answers mean. Nothing here calls the kernel, so its tests run on any system.

pub mod clock;
pub mod counts;
pub mod strings;
pub mod tcp;
