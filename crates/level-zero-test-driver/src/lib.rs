//! A Level Zero driver for tests. Intel's loader opens it when `ZE_ENABLE_ALT_DRIVERS` holds its path, and it runs
//! kernels on Intel's OpenCL CPU runtime.
//!
//! It uses the freedom that the specification gives a driver against its caller: nothing runs until the host waits,
//! and commands with no barrier or event between them run backwards. What the specification leaves undefined, and a
//! leak, fail an assertion, which ends the process: no caller can overlook that, not even a destructor.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `TEST_DRIVER_SUBGROUP_SIZE` | The only subgroup width that the device has: 16 (the default) or 32. |
//! | `TEST_DRIVER_WITHOUT` | What it lacks, between commas: `f64`, `float-atomics`, `large-buffers`, `zeInit`, `zeInitDrivers`. |
//! | `TEST_DRIVER_CACHE` | A folder that keeps compiled kernels between runs. |
//!
//! A test makes calls fail through the exported function `testDriverFail`.
//!
//! Each entry point has the safety contract of the function of `ze_api.h` that it stands for.

mod cache;
mod commands;
mod device;
mod events;
mod failures;
mod memory;
mod modules;
mod objects;
mod opencl;
mod queues;
mod schedule;
mod tables;
