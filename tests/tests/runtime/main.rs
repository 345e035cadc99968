//! What the runtime does for every backend alike, tried on the CPU: failures, memory, threads and several devices.

mod bystanders;
mod devices;
mod failures;
mod faults;
mod flaky;
mod fusion;
mod memory;
mod programs;
mod spelling;
mod threads;

type Device = gpu_core::Device<gpu_cpu::Cpu>;
type Tensor<T> = gpu_core::Tensor<gpu_cpu::Cpu, T>;
type Csr = gpu_ops::Csr<gpu_cpu::Cpu, f32>;
