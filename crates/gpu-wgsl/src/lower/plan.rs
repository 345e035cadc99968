//! The choices that must be made before the code that shows the need for them.
//!
//! Lowering starts out hopeful: each loop unrolls, each variable is in registers, and no jump needs a way out. Where
//! that fails it notes the choice and goes on, and the kernel is lowered again until a pass notes nothing.

use std::collections::HashSet;

use super::subgroups::Lanes;

/// A statement, function or variable, by its address in the module, whose arenas never move.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site(usize);

impl Site {
    pub fn of<T>(item: &T) -> Self {
        Self(std::ptr::from_ref(item).addr())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Choice {
    /// The loop stays a loop.
    Roll(Site),
    /// The variable lives in private memory.
    Spill(Site),
    /// The variable is written, so it cannot be read from the buffer of constant tables.
    Copy(Site),
    /// The construct is left from within a branch on the device, so it becomes a loop that runs once.
    Enclose(Exit, Site),
}

#[derive(Clone, Default)]
pub struct Plan {
    choices: HashSet<Choice>,
    /// Makes every choice, for a shader that is too large or intricate otherwise.
    pub cautious: bool,
    pub changed: bool,
    pub lanes: Lanes,
    /// Whether this is the pass for a device. What it builds may be larger, so it does not judge loops again.
    pub is_final: bool,
}

impl Plan {
    pub fn has(&self, choice: Choice) -> bool {
        // Returning from the kernel needs no loop.
        (self.cautious && !matches!(choice, Choice::Enclose(Exit::Kernel, _))) || self.choices.contains(&choice)
    }

    pub fn choose(&mut self, choice: Choice) {
        self.changed |= !self.cautious && self.choices.insert(choice);
    }
}

/// What a jump can leave.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Exit {
    Kernel,
    Function,
    Loop,
    Iteration,
    Switch,
    Chain,
}
