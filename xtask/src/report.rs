//! Running steps, counting what they print, and the closing table.

use std::fmt;
use std::io::{self, BufRead, BufReader, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use duct::Expression;

/// The error of a step that this machine cannot run: the reason and its remedy.
#[derive(Debug)]
pub struct Skip(pub String);

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// How a step's tests or checks went.
#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
    /// Why the step failed or was skipped, or what it measured.
    pub note: Option<String>,
}

/// What the Vulkan validation layer and the Level Zero leak checker print when they object.
const COMPLAINTS: [&str; 6] =
    ["Validation Error", "Validation Warning", "Validation Performance Warning", "VUID-", "SYNC-HAZARD", "LEAK ="];

impl Outcome {
    pub const PASSED: Self = Self { passed: 1, failed: 0, skipped: 0, note: None };

    /// Runs a program that prints libtest's summaries, showing its output as it comes.
    pub fn of_tests(command: &Expression) -> Result<Self> {
        let handle = command.stdin_null().stderr_to_stdout().unchecked().reader()?;
        let mut reader = BufReader::new(&handle);
        let (mut output, mut shown) = (Vec::new(), 0);
        while reader.read_until(b'\n', &mut output)? > 0 {
            io::stdout().write_all(&output[shown..])?;
            shown = output.len();
        }
        let failure = handle.try_wait()?.filter(|ended| !ended.status.success()).map(|ended| ended.status.to_string());
        Ok(Self::parse(&String::from_utf8_lossy(&output), failure))
    }

    /// Adds up the summaries. A crash, a layer's complaint or a run of nothing is a failure whatever they say.
    fn parse(output: &str, failure: Option<String>) -> Self {
        let summaries = || output.lines().filter_map(|line| line.strip_prefix("test result: "));
        let count = |kind: &str| -> usize {
            let fields = summaries().flat_map(|summary| summary.split(';'));
            fields.filter_map(|field| field.strip_suffix(kind)?.split_whitespace().last()?.parse::<usize>().ok()).sum()
        };
        let (passed, failed, skipped) = (count("passed"), count("failed"), count("ignored"));
        let absent = output.lines().find_map(|line| line.strip_prefix("skipped: ")).filter(|_| passed + failed == 0);
        let complaint = output.lines().find(|line| COMPLAINTS.iter().any(|text| line.contains(text)));
        let empty = (passed + failed == 0 && absent.is_none()).then(|| "no test ran".to_owned());
        match complaint.map(|line| line.trim().to_owned()).or(failure).or(empty) {
            Some(fault) => Self { passed, failed: failed.max(1), skipped, note: Some(fault) },
            None => Self { passed, failed, skipped, note: absent.map(str::to_owned) },
        }
    }

    /// The outcome of two parts of one step.
    pub fn and(self, other: Self) -> Self {
        Self {
            passed: self.passed + other.passed,
            failed: self.failed + other.failed,
            skipped: self.skipped + other.skipped,
            note: self.note.or(other.note),
        }
    }

    /// Counts as skipped those of so many checks that a sample left out.
    pub fn out_of(self, all: usize) -> Self {
        let skipped = all - self.passed - self.failed;
        let note = self.note.or((skipped > 0).then(|| "a sample".into()));
        Self { skipped, note, ..self }
    }

    fn of_error(error: &anyhow::Error) -> Self {
        let skipped = error.is::<Skip>();
        Self { passed: 0, failed: (!skipped).into(), skipped: skipped.into(), note: Some(format!("{error:#}")) }
    }

    /// Whether nothing of the step ran.
    pub fn is_skip(&self) -> bool {
        self.passed + self.failed == 0
    }
}

/// Runs a command whose exit status says it all.
pub fn passes(command: Expression) -> Result<Outcome> {
    let status = command.stdin_null().unchecked().run()?.status;
    ensure!(status.success(), "{status}");
    Ok(Outcome::PASSED)
}

/// What it means when a step cannot run here.
#[derive(Clone, Copy, PartialEq)]
pub enum Absence {
    /// It shows as skipped, and fails a strict run.
    Unwanted,
    /// It shows as skipped.
    Allowed,
    /// It gets no row, since another row covers its backend.
    Unlisted,
}

struct Row {
    name: String,
    outcome: Outcome,
    time: Duration,
}

pub struct Report {
    strict: bool,
    rows: Vec<Row>,
}

impl Report {
    pub fn new(strict: bool) -> Self {
        Self { strict, rows: Vec::new() }
    }

    /// Runs a step that every machine should be able to, and says whether it ran without a failure.
    pub fn step(&mut self, name: &str, run: impl FnOnce() -> Result<Outcome>) -> bool {
        self.step_unless_absent(name, Absence::Unwanted, run)
    }

    pub fn step_unless_absent(&mut self, name: &str, absence: Absence, run: impl FnOnce() -> Result<Outcome>) -> bool {
        println!("\n== {name}");
        let start = Instant::now();
        let mut outcome = run().unwrap_or_else(|error| Outcome::of_error(&error));
        if outcome.is_skip() && absence == Absence::Unlisted {
            return false;
        }
        if outcome.is_skip() && absence == Absence::Unwanted && self.strict {
            outcome.failed = 1;
            outcome.note = outcome.note.map(|reason| format!("may not be skipped: {reason}"));
        }
        let (time, good) = (start.elapsed(), outcome.passed > 0 && outcome.failed == 0);
        println!("== {name}: {} in {:.1} s", outcome.note.as_deref().unwrap_or("done"), time.as_secs_f64());
        self.rows.push(Row { name: name.to_owned(), outcome, time });
        good
    }

    /// Prints the table, and gives the run's exit status.
    pub fn finish(self) -> ExitCode {
        println!("\n{:28} {:>7} {:>7} {:>7} {:>8}", "step or backend", "passed", "failed", "skipped", "seconds");
        for Row { name, outcome: Outcome { passed, failed, skipped, note }, time } in &self.rows {
            let note = note.as_ref().map(|note| format!("  {note}")).unwrap_or_default();
            println!("{name:28} {passed:7} {failed:7} {skipped:7} {:8.1}{note}", time.as_secs_f64());
        }
        let total = |count: fn(&Outcome) -> usize| self.rows.iter().map(|row| count(&row.outcome)).sum::<usize>();
        let (passed, failed, skipped) = (total(|o| o.passed), total(|o| o.failed), total(|o| o.skipped));
        let minutes = self.rows.iter().map(|row| row.time).sum::<Duration>().as_secs_f64() / 60.0;
        println!("\n{passed} passed, {failed} failed, {skipped} skipped in {minutes:.1} minutes");
        if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str =
        "test result: ok. 12 passed; 0 failed; 1 ignored; 0 measured; 3 filtered out; finished in 0.1s\n";
    const ABSENT: &str = "skipped: no driver\ntest result: ok. 0 passed; 0 failed; 9 ignored; 0 measured\n";

    #[test]
    fn summaries_add_up() {
        let output = format!("{GOOD}test result: FAILED. 1 passed; 2 failed; 0 ignored; 0 measured\n");
        assert_eq!(Outcome::parse(&output, None), Outcome { passed: 13, failed: 2, skipped: 1, note: None });
    }

    #[test]
    fn an_absent_backend_is_skipped_with_its_reason() {
        let expected = Outcome { passed: 0, failed: 0, skipped: 9, note: Some("no driver".into()) };
        assert_eq!(Outcome::parse(ABSENT, None), expected);
    }

    #[test]
    fn a_good_summary_does_not_hide_a_fault() {
        assert_eq!(Outcome::parse(GOOD, Some("signal: 11".into())).failed, 1);
        for line in ["..Validation Error: [ SYNC-HAZARD-READ-AFTER-WRITE ]", "zeMemFree = 0  ---> LEAK = 1"] {
            assert_eq!(Outcome::parse(&format!("{GOOD}{line}\n"), None).failed, 1);
        }
    }

    #[test]
    fn running_nothing_fails() {
        assert_eq!(Outcome::parse("", None).failed, 1);
        assert_eq!(Outcome::parse("test result: ok. 0 passed; 0 failed; 4 ignored; 0 measured\n", None).failed, 1);
    }

    #[test]
    fn only_a_strict_run_fails_on_an_unwanted_skip() {
        let failures = |strict, absence| {
            let mut report = Report::new(strict);
            report.step_unless_absent("step", absence, || Err(anyhow::anyhow!(Skip("no tool".into()))));
            report.rows.first().map(|row| row.outcome.failed)
        };
        assert_eq!(failures(true, Absence::Unwanted), Some(1));
        assert_eq!(failures(false, Absence::Unwanted), Some(0));
        assert_eq!(failures(true, Absence::Allowed), Some(0));
        assert_eq!(failures(true, Absence::Unlisted), None);
    }
}
