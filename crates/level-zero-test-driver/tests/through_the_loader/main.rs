//! Tests of the test driver's strictness, and of the backend's host code, through Intel's loader.
//!
//! Each runs in a process of its own, since the driver reads its settings once and ends the process on misuse.
//! They are reported as ignored unless `ZE_ENABLE_ALT_DRIVERS` is set.

mod backend;
mod bench;
mod failures;
mod interop;
mod strictness;

use std::env;
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Failed, Trial};

/// Names the one case that a child process runs.
const CASE: &str = "THROUGH_THE_LOADER_CASE";

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    run: fn(),
    settings: &'static [(&'static str, &'static str)],
    /// What the driver must say as it ends the process.
    complaint: Option<&'static str>,
}

macro_rules! case {
    ($run:ident) => {
        $crate::Case { name: stringify!($run), run: $run, settings: &[], complaint: None }
    };
}
use case;

impl Case {
    fn check(self) -> Result<(), Failed> {
        let mut child = Command::new(env::current_exe()?);
        child.env(CASE, self.name).env_remove("TEST_DRIVER_SUBGROUP_SIZE").env_remove("TEST_DRIVER_WITHOUT");
        let output = child.envs(self.settings.iter().copied()).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        match self.complaint {
            None if output.status.success() => Ok(()),
            Some(complaint) if !output.status.success() && said.contains(complaint) => Ok(()),
            wanted => Err(format!("wanted the complaint {wanted:?}, and got {}:\n{said}", output.status).into()),
        }
    }
}

fn main() -> ExitCode {
    let mut cases = [strictness::CASES, backend::CASES, failures::CASES, interop::CASES].into_iter().flatten();
    if let Ok(name) = env::var(CASE) {
        (cases.find(|case| case.name == name).expect("the parent names a case").run)();
        return ExitCode::SUCCESS;
    }
    let no_driver = env::var_os("ZE_ENABLE_ALT_DRIVERS").is_none();
    let trials = cases.map(|&case| Trial::test(case.name, move || case.check()).with_ignored_flag(no_driver));
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
