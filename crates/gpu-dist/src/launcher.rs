//! What the launcher tells a process of its place, through the environment.

use std::env;
use std::ffi::OsString;

use gpu_core::{DeviceInfo, Result, refuse, require};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Launcher {
    None,
    Torchrun,
    OpenMpi,
    /// MPICH's `mpiexec` and its kin.
    Hydra,
    Slurm,
}

/// The variables of the rank, the number of ranks and the local rank. A launcher that may run inside another is first.
const VARIABLES: [(Launcher, [&str; 3]); 4] = [
    (Launcher::Torchrun, ["RANK", "WORLD_SIZE", "LOCAL_RANK"]),
    (Launcher::OpenMpi, ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"]),
    (Launcher::Hydra, ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"]),
    // A batch script has the other two without `srun`.
    (Launcher::Slurm, ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"]),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Place {
    pub launcher: Launcher,
    pub rank: usize,
    pub ranks: usize,
    pub local_rank: usize,
}

impl Place {
    pub const ALONE: Self = Self { launcher: Launcher::None, rank: 0, ranks: 1, local_rank: 0 };

    pub fn of_process() -> Result<Self> {
        Self::read(|name| env::var_os(name))
    }

    fn read(variable: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let number = |name: &str| {
            let text = variable(name).unwrap_or_default();
            match text.to_str().and_then(|text| text.parse::<i32>().ok()).map(usize::try_from) {
                Some(Ok(number)) => Ok(number),
                _ => refuse!("the launcher's {name} is {text:?}, and must be a number from 0"),
            }
        };
        let is_set = |name: &&str| variable(name).is_some();
        let Some(&(launcher, names)) = VARIABLES.iter().find(|(_, names)| names.iter().all(is_set)) else {
            // Each of its processes would otherwise train alone, and write the same files.
            let stray =
                ["WORLD_SIZE", "PMI_SIZE"].into_iter().find(|name| variable(name).is_some_and(|size| size != "1"));
            let Some(name) = stray.or(["PMIX_RANK"].into_iter().find(is_set)) else { return Ok(Self::ALONE) };
            refuse!("{name} is set, but not by a launcher that is known here: use mpiexec, srun or torchrun")
        };
        let (rank, ranks, local_rank) = (number(names[0])?, number(names[1])?, number(names[2])?);
        require!(rank < ranks, "the launcher's {} is {rank}, and must be below its {}, {ranks}", names[0], names[1]);
        Ok(Self { launcher, rank, ranks, local_rank })
    }
}

/// The position among a backend's [devices](gpu_core::Backend::devices) of the one that this process should take: that
/// of its rank on its own machine.
///
/// Only the devices of the same kind and backend as the first count. Where there are more ranks than those, as on the
/// CPU or where the launcher shows each rank one GPU, they are taken in turn.
pub fn local_device(devices: &[DeviceInfo]) -> Result<usize> {
    let is_like_first = |device: &&DeviceInfo| (device.backend, device.kind) == (devices[0].backend, devices[0].kind);
    Ok(Place::of_process()?.local_rank % devices.iter().take_while(is_like_first).count().max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(line: &str) -> Result<(Launcher, [usize; 3])> {
        let value =
            |name: &str| line.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into()));
        Place::read(value).map(|place| (place.launcher, [place.rank, place.ranks, place.local_rank]))
    }

    #[test]
    fn the_innermost_launcher_counts() {
        let srun = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=0";
        for (inner, expected) in [
            ("PMI_RANK=1 PMI_SIZE=2 PMIX_RANK=1", (Launcher::Slurm, [1, 2, 0])),
            ("RANK=9 WORLD_SIZE=16 LOCAL_RANK=1", (Launcher::Torchrun, [9, 16, 1])),
            ("PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1", (Launcher::Hydra, [5, 8, 1])),
            (
                "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1",
                (Launcher::OpenMpi, [3, 4, 1]),
            ),
        ] {
            assert_eq!(place(&format!("{srun} {inner}")).unwrap(), expected);
        }
    }

    #[test]
    fn a_batch_script_is_one_rank() {
        assert_eq!(place("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_LOCALID=0").unwrap(), (Launcher::None, [0, 1, 0]));
    }

    #[test]
    fn a_place_that_makes_no_sense_is_refused() {
        for (line, cause) in [
            ("RANK=2 WORLD_SIZE=2 LOCAL_RANK=0", "RANK is 2, and must be below"),
            ("RANK=-1 WORLD_SIZE=2 LOCAL_RANK=0", "RANK is \"-1\""),
            ("RANK=0 WORLD_SIZE=2", "WORLD_SIZE is set, but not by a launcher"),
        ] {
            assert!(place(line).unwrap_err().to_string().contains(cause), "{line}");
        }
    }
}
