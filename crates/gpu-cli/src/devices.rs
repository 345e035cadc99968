//! `gpuops devices`.

use std::io::Write;

use anyhow::Result;
use gpu_auto::{Auto, Reason};
use gpu_core::{DeviceInfo, DeviceKind, Target};

pub fn list(out: &mut impl Write) -> Result<()> {
    for backend in Auto::BACKENDS {
        match Auto::backend_devices(backend) {
            Ok(devices) => devices
                .iter()
                .enumerate()
                .try_for_each(|(index, info)| describe(&format!("{backend} {index}"), info, out))?,
            Err(error) => writeln!(out, "{backend}: unavailable: {error}")?,
        }
    }
    match Auto::choose() {
        Ok((device, others)) => {
            writeln!(out, "\nauto: {} on {}", device.info().name, device.info().backend)?;
            for other in others.iter().filter(|other| !matches!(other.reason, Reason::Unavailable(_))) {
                writeln!(out, "    {other}")?;
            }
        }
        Err(error) => writeln!(out, "\nauto: {error}")?,
    }
    Ok(())
}

pub fn describe(label: &str, info: &DeviceInfo, out: &mut impl Write) -> Result<()> {
    let DeviceInfo { name, driver, compute_units, target, .. } = info;
    let kind = match info.kind {
        DeviceKind::DiscreteGpu => "discrete GPU",
        DeviceKind::IntegratedGpu => "integrated GPU",
        DeviceKind::Cpu => "CPU",
        DeviceKind::Software => "software driver",
        _ => "other",
    };
    let (memory, largest, shared) =
        (size(info.memory), size(info.max_allocation), size(target.workgroup_memory.into()));
    let (invocations, subgroup) = (target.max_workgroup_size, target.subgroup_size);
    writeln!(out, "{label}: {name} ({kind})")?;
    if !driver.is_empty() {
        writeln!(out, "    driver {driver}")?;
    }
    writeln!(out, "    {compute_units} compute units, {memory} of memory, tensors up to {largest}")?;
    writeln!(out, "    workgroups up to {invocations} with {shared} of memory, subgroups of {subgroup}")?;
    for (label, wanted) in [("has", true), ("lacks", false)] {
        let names: Vec<_> =
            features(target).into_iter().filter_map(|(name, has)| (has == wanted).then_some(name)).collect();
        if !names.is_empty() {
            writeln!(out, "    {label} {}", names.join(", "))?;
        }
    }
    Ok(())
}

/// The features that change what ops accept or give, or much of their speed.
fn features(target: &Target) -> [(&'static str, bool); 7] {
    [
        ("f64", target.f64),
        ("subnormals", target.subnormals),
        ("fused fma", target.fused_fma),
        ("exact division", target.exact_division),
        ("64-bit atomics", target.atomics64),
        ("f32 atomic add", target.f32_atomic_add),
        ("f64 atomic add", target.f64_atomic_add),
    ]
}

fn size(bytes: u64) -> String {
    match bytes {
        0..0x10_0000 => format!("{} KiB", bytes >> 10),
        0x10_0000..0x4000_0000 => format!("{} MiB", bytes >> 20),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}
