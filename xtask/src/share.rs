//! One run of the conformance suite, or of a share of it.

use std::env::consts::EXE_SUFFIX;
use std::path::Path;

use anyhow::Result;
use duct::cmd;

use crate::report::Outcome;
use crate::tools::{Variables, with_variables};
use crate::workspace::Workspace;

/// How much of the suite a profile runs.
#[derive(Clone, Copy)]
pub enum Share {
    Whole,
    /// One of so many parts of the cases, with the essential ones, and with fewer types.
    Part(u32, u32),
    /// The cases whose names hold any of these words.
    Only(&'static str),
}

impl Share {
    pub fn run(self, suite: impl FnOnce(&[&Path]) -> Result<Outcome>) -> Result<Outcome> {
        let (part, parts) = match self {
            Self::Whole => return suite(&[]),
            Self::Only(words) => {
                let outcome = suite(&[format!("--only={words}").as_ref()])?;
                return Ok(Outcome { note: outcome.note.or(Some(format!("only {words}"))), ..outcome });
            }
            Self::Part(part, parts) => (part, parts),
        };
        let outcome = suite(&[format!("--sample={parts}").as_ref(), format!("--part={part}").as_ref()])?;
        Ok(Outcome { note: outcome.note.or(Some("a sample, with fewer types".into())), ..outcome })
    }
}

pub fn conformance(workspace: &Workspace, profile: &str, variables: &Variables, flags: &[&Path]) -> Result<Outcome> {
    let program = workspace.target.join(format!("debug/conformance{EXE_SUFFIX}"));
    let arguments = [&["--backend", profile, "--quiet"].map(Path::new), flags].concat();
    Outcome::of_tests(&with_variables(cmd(program, arguments).dir(&workspace.root), variables))
}
