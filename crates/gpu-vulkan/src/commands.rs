//! Commands as plain data, with the barriers that they need. They become a Vulkan command buffer only when they are
//! submitted, so a driver that runs out of memory then loses none of them.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stages};
use gpu_core::DeviceInfo;
use gpu_core::internal::{Binding, most_effort};

use crate::memory::{ALIGNMENT, Memory, Region};
use crate::program::{Pipeline, Program};

/// With more regions than this in use since the last barrier, another barrier is cheaper than comparing them.
const MAX_TRACKED: usize = 96;

/// Where a timestamp's value is put when its batch is done.
pub type Ticks = Arc<OnceLock<u64>>;

/// Pipeline stages, and their accesses to memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stage(pub Stages, pub Access);

impl Stage {
    const COMPUTE: Self = Self(Stages::COMPUTE_SHADER, Access::SHADER_READ).and_access(Access::SHADER_WRITE);
    const TRANSFER: Self = Self(Stages::TRANSFER, Access::TRANSFER_READ).and_access(Access::TRANSFER_WRITE);
    pub const HOST: Self = Self(Stages::HOST, Access::HOST_READ);
    /// All that a queue can do.
    pub const ANY: Self = Self(Stages::ALL_COMMANDS, Access::MEMORY_READ).and_access(Access::MEMORY_WRITE);

    pub const fn and(self, other: Self) -> Self {
        Self(Stages::from_raw(self.0.as_raw() | other.0.as_raw()), self.1).and_access(other.1)
    }

    const fn and_access(self, access: Access) -> Self {
        Self(self.0, Access::from_raw(self.1.as_raw() | access.as_raw()))
    }
}

/// The commands since the last barrier: they are of one stage, and may run at the same time.
struct Unordered {
    stage: Stage,
    /// What they use, and whether they write it.
    uses: Vec<(Region, bool)>,
}

impl Default for Unordered {
    /// Unknown commands. No single command has their stage, so the next one gets a barrier.
    fn default() -> Self {
        Self { stage: Stage::COMPUTE.and(Stage::TRANSFER), uses: Vec::new() }
    }
}

impl Unordered {
    fn conflicts_with(&self, (region, writes): (Region, bool)) -> bool {
        self.uses.iter().any(|&(earlier, written)| (writes || written) && earlier.overlaps(region))
    }
}

pub enum Command {
    /// Orders all earlier work of one stage, in earlier submissions too, before all later work of another.
    Barrier(Stage, Stage),
    Copy {
        from: Region,
        to: Region,
    },
    Dispatch {
        pipeline: Pipeline,
        groups: u32,
        /// Its part of [`Commands::buffers`].
        buffers: Range<usize>,
        /// Its part of [`Commands::spilled`] if the pipeline spills, and otherwise of [`Commands::pushed`].
        arguments: Range<usize>,
    },
    Timestamp(Ticks),
}

/// The commands of one submission. What they name must outlive their last run.
#[derive(Default)]
pub struct Commands {
    pub list: Vec<Command>,
    pub buffers: Vec<vk::DescriptorBufferInfo>,
    pub pushed: Vec<u8>,
    pub spilled: Vec<u8>,
    /// How many are not barriers.
    pub count: u32,
    /// The bytes that they may touch.
    pub traffic: u64,
    /// A high guess at how long they take, from [`Program::effort`].
    effort: u64,
    unordered: Unordered,
}

impl Commands {
    /// Starts on the next submission, whose barriers will order it after this one.
    pub fn clear(&mut self) {
        self.list.clear();
        self.buffers.clear();
        self.pushed.clear();
        self.spilled.clear();
        (self.count, self.traffic, self.effort) = (0, 0, 0);
    }

    /// Orders the next command after all that was submitted before it, such as a recording.
    pub fn follow_unknown_work(&mut self) {
        self.unordered.stage = Unordered::default().stage;
    }

    /// Whether one submission should take no longer.
    pub fn is_long_for(&self, device: &DeviceInfo) -> bool {
        self.effort >= most_effort(device)
    }

    pub fn barrier(&mut self, from: Stage, to: Stage) {
        self.list.push(Command::Barrier(from, to));
    }

    pub fn copy(&mut self, from: Region, to: Region) {
        self.order(Stage::TRANSFER, [(from, false), (to, true)].into_iter());
        self.add(Command::Copy { from, to }, from.bytes, from.bytes);
    }

    /// A copy whose result the host will read.
    pub fn copy_for_host(&mut self, from: Region, to: Region) {
        self.copy(from, to);
        self.barrier(Stage::TRANSFER, Stage::HOST);
    }

    pub fn dispatch(&mut self, program: &Program, groups: u32, buffers: &[Binding<'_, Memory>], arguments: &[u64]) {
        let regions = buffers.iter().map(|binding| binding.memory.region);
        self.order(Stage::COMPUTE, regions.clone().zip(program.writes.iter().copied()));
        let first_buffer = self.buffers.len();
        self.buffers.extend(regions.map(Region::descriptor));

        let (pipeline, effort) = (program.pipeline, program.effort(groups, buffers, arguments));
        let space = if pipeline.spills { &mut self.spilled } else { &mut self.pushed };
        let start = space.len();
        program.arguments.pack(arguments, space);
        if pipeline.spills {
            space.resize(space.len().next_multiple_of(ALIGNMENT as usize), 0);
        }
        let arguments = start..space.len();

        let traffic = buffers.iter().map(|binding| binding.bytes as u64).sum();
        let buffers = first_buffer..self.buffers.len();
        self.add(Command::Dispatch { pipeline, groups, buffers, arguments }, traffic, effort);
    }

    pub fn timestamp(&mut self, ticks: Ticks) {
        // Without a barrier, independent launches would overlap across the timestamp.
        self.divide(self.unordered.stage);
        self.add(Command::Timestamp(ticks), 0, 0);
    }

    fn add(&mut self, command: Command, traffic: u64, effort: u64) {
        self.list.push(command);
        self.count += 1;
        self.traffic += traffic;
        self.effort = self.effort.saturating_add(effort);
    }

    /// Prepares for a command that uses each region, and writes it if its flag is set.
    fn order(&mut self, stage: Stage, uses: impl Iterator<Item = (Region, bool)> + Clone) {
        let earlier = &self.unordered;
        if stage != earlier.stage || earlier.uses.len() > MAX_TRACKED || uses.clone().any(|u| earlier.conflicts_with(u))
        {
            self.divide(stage);
        }
        self.unordered.uses.extend(uses);
    }

    fn divide(&mut self, next: Stage) {
        self.barrier(self.unordered.stage, next);
        self.unordered.stage = next;
        self.unordered.uses.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn barriers_go_only_between_commands_that_conflict() {
        let at = |offset| Region { buffer: vk::Buffer::null(), offset, bytes: 10 };
        let mut commands = Commands::default();
        let mut needs_barrier = |(from, to)| {
            commands.clear();
            commands.copy(at(from), at(to));
            matches!(commands.list[0], Command::Barrier(..))
        };
        let (first, shares_a_source, reads_a_result, overwrites_a_source) = ((0, 10), (0, 20), (29, 40), (60, 20));
        let (apart, overwrites_a_result) = ((70, 30), (80, 39));
        let copies = [first, shares_a_source, reads_a_result, overwrites_a_source, apart, overwrites_a_result];
        assert_eq!(copies.map(&mut needs_barrier), [true, false, true, true, false, true]);
    }
}
