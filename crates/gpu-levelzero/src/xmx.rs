//! Which of Intel's GPUs have matrix engines.

use gpu_ir::code::{Factor, Holding, MatrixUnit};

/// The XMX units of a GPU with this architecture and release, as `ze_device_ip_version_ext_t` packs them.
pub fn matrix_units(ip_version: u32) -> Vec<MatrixUnit> {
    let lanes = match (ip_version >> 22, ip_version >> 14 & 0xff) {
        // Alchemist, and Arrow Lake H.
        (12, 55..=57 | 74) => 8,
        // Ponte Vecchio, Xe2 and Xe3.
        (12, 60) | (20 | 30, _) => 16,
        _ => return Vec::new(),
    };
    let unit = |factor| MatrixUnit { factor, shape: [8, lanes, 16], lanes, holding: Holding::Intel };
    vec![unit(Factor::F16), unit(Factor::Bf16)]
}
