//! What only Vulkan has: a device that the user made, and through its loader, a view of every call to the driver.

mod failures;
mod interop;
mod resources;
mod spy;
mod user;

pub const FILES: &[&[crate::support::Case]] = &[interop::CASES, failures::CASES, resources::CASES];
