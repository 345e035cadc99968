//! Which of Intel's GPUs have matrix engines.

use gpu_ir::code::{Factor, Holding, MatrixUnit};

/// The architecture and release in an IP version. An old driver, such as Debian 12's, gives 0, and has only the first
/// two GPUs with XMX.
pub fn generation(ip_version: u32, pci_device: u32) -> (u32, u32) {
    match (ip_version, pci_device) {
        (0, 0x4f80..=0x4f88 | 0x5690..=0x56c1) => (12, 55),
        (0, 0x0bd0 | 0x0bd5..=0x0bdb) => (12, 60),
        _ => (ip_version >> 22, ip_version >> 14 & 0xff),
    }
}

/// The XMX units of a GPU whose IP version has this architecture and release.
pub fn matrix_units(architecture: u32, release: u32) -> Vec<MatrixUnit> {
    let lanes = match (architecture, release) {
        // Alchemist, and Arrow Lake H.
        (12, 55..=57 | 74) => 8,
        // Ponte Vecchio, Xe2 and Xe3.
        (12, 60) | (20 | 30, _) => 16,
        _ => return Vec::new(),
    };
    let unit = |factor| MatrixUnit { factor, shape: [8, lanes, 16], lanes, holding: Holding::Intel };
    vec![unit(Factor::F16), unit(Factor::Bf16)]
}
