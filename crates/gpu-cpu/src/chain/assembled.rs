//! Chains as machine code for AVX2 or AVX-512: which value is in which register, and the loop around the links.

use std::ops::Range;

use fearless_simd::Level;
use memmap2::{Mmap, MmapMut};

use super::x86::{Assembler, Operand, SCRATCH, Set};
use super::{Chain, Link, Op};
use crate::registers::{Line, Registers, Slot};
use crate::streams::Backlog;

/// Each instruction is repeated for so many vectors, whose latencies then overlap.
const SIDE_BY_SIDE: usize = 4;
/// So many take about as long as memory does over an address of the backlog.
const LINKS_PER_FETCH: usize = 8;

/// Takes the start of the slots, and that moved on by the first block to compute and by the end of the last. The
/// rest is as in [`Backlog::drain`].
type Entry = unsafe extern "sysv64" fn(*mut Line, *mut Line, *mut Line, *const usize, isize) -> isize;

pub struct Code {
    memory: Mmap,
    /// Where each chain starts.
    entries: Vec<usize>,
}

impl Code {
    /// `None` if the host lacks the instructions or allows no executable memory, or a slot is out of their reach.
    pub fn new(chains: &[Chain], level: Level) -> Option<Self> {
        let set = if level.as_avx512().is_some() { Set::Avx512 } else { level.as_avx2().map(|_| Set::Avx2)? };
        let links = chains.iter().flat_map(|chain| &chain.links);
        let mut uses = links.flat_map(|link| link.sources.iter().chain([&link.out]));
        if chains.is_empty() || uses.any(|used| used.slot.offset() > 1 << 30) {
            return None;
        }
        let mut assembler = Assembler::new(set);
        let entries = chains.iter().map(|chain| assemble(&mut assembler, chain)).collect();
        let bytes = assembler.finish();
        let mut memory = MmapMut::map_anon(bytes.len()).ok()?;
        memory.copy_from_slice(&bytes);
        Some(Self { memory: memory.make_exec().ok()?, entries })
    }

    /// `blocks` are whole strips, or the one block of uniform values.
    #[inline(always)]
    pub fn run(&self, number: usize, registers: Registers<'_>, blocks: Range<usize>, backlog: &Backlog) {
        let (start, entry) = (registers.start(), self.memory[self.entries[number]..].as_ptr());
        // SAFETY: `assemble` has put a function there, in instructions that the host has. It reads the backlog and
        // touches those blocks of its kernel's slots, which the registers have by the contract of `Registers::new`.
        backlog.drain(|end, waiting| unsafe {
            let entry = std::mem::transmute::<*const u8, Entry>(entry);
            entry(start, start.wrapping_add(blocks.start), start.wrapping_add(blocks.end), end, waiting)
        });
    }
}

/// Adds a chain's function, and gives its position.
fn assemble(assembler: &mut Assembler, chain: &Chain) -> usize {
    let (start, set, is_uniform) = (assembler.position(), assembler.set(), chain.links[0].out.slot.is_uniform());
    let vectors = if is_uniform { size_of::<Line>() / set.vector_bytes() } else { SIDE_BY_SIDE };
    let groups = vec![None; (set.registers() - SCRATCH) / vectors];
    let mut allocator = Allocator { assembler, vectors, is_uniform, groups };
    for links in chain.links.chunks(LINKS_PER_FETCH) {
        if !is_uniform && 2 * links.len() >= LINKS_PER_FETCH {
            allocator.assembler.fetch_from_backlog();
        }
        links.iter().for_each(|link| allocator.link(link));
    }
    if !is_uniform {
        assembler.repeat_from(start, vectors * set.vector_bytes());
    }
    assembler.leave();
    start
}

/// A value in a group of registers, which a later link reads.
#[derive(Clone, Copy)]
struct Held {
    slot: Slot,
    next_read: usize,
    is_stored: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Group(usize),
    /// A register that stands for every vector of a uniform value.
    Scratch(usize),
    Memory(Slot),
}

struct Allocator<'a> {
    assembler: &'a mut Assembler,
    /// The registers in a group.
    vectors: usize,
    is_uniform: bool,
    groups: Vec<Option<Held>>,
}

impl Allocator<'_> {
    fn link(&mut self, Link { op, sources, out }: &Link) {
        let places: Vec<_> =
            sources.iter().enumerate().map(|(position, source)| self.find(position, source.slot)).collect();
        let mut freed = None;
        for (source, &place) in sources.iter().zip(&places) {
            if let Place::Group(group) = place {
                let held = self.groups[group].zip(source.next_read);
                self.groups[group] = held.map(|(held, next_read)| Held { next_read, ..held });
                freed = if held.is_none() { Some(group) } else { freed };
            }
        }
        let group = freed.unwrap_or_else(|| self.take_group());
        match *op {
            Op::Swap(bit) if 4 * usize::from(bit) >= self.assembler.set().vector_bytes() => {
                self.exchange(4 * usize::from(bit) / self.assembler.set().vector_bytes(), group, places[0]);
            }
            op => {
                for vector in 0..self.vectors {
                    let mut operands = [Operand::Register(0); 3];
                    operands
                        .iter_mut()
                        .zip(&places)
                        .for_each(|(operand, &place)| *operand = self.operand(place, vector));
                    self.assembler.compute(op, self.register(group, vector), operands);
                }
            }
        }
        if out.outlives {
            self.store(group, out.slot);
        }
        self.groups[group] = out.next_read.map(|next_read| Held { slot: out.slot, next_read, is_stored: out.outlives });
    }

    /// Gives each register of a group the vector whose number differs in this bit, which may be in the same group.
    fn exchange(&mut self, bit: usize, group: usize, from: Place) {
        for low in (0..self.vectors).filter(|vector| vector & bit == 0) {
            let ([a, b], high) = ([low, low | bit].map(|vector| self.operand(from, vector)), low | bit);
            for (to, from) in
                [(0, a), (self.register(group, low), b), (self.register(group, high), Operand::Register(0))]
            {
                self.assembler.compute(Op::Copy, to, [from; 3]);
            }
        }
    }

    /// Where a link's operand at this position is.
    fn find(&mut self, position: usize, slot: Slot) -> Place {
        match self.groups.iter().position(|held| held.is_some_and(|held| held.slot == slot)) {
            Some(group) => Place::Group(group),
            None if slot.is_uniform() && !self.is_uniform => {
                self.assembler.compute(Op::Copy, position, [Operand::Uniform(slot.offset()); 3]);
                Place::Scratch(position)
            }
            None => Place::Memory(slot),
        }
    }

    /// A free group, or else the one that is needed last.
    fn take_group(&mut self) -> usize {
        let need = |group: &usize| self.groups[*group].map_or(usize::MAX, |held| held.next_read);
        let group = (0..self.groups.len()).max_by_key(need).unwrap_or(0);
        if let Some(Held { slot, is_stored: false, .. }) = self.groups[group] {
            self.store(group, slot);
        }
        group
    }

    fn store(&mut self, group: usize, slot: Slot) {
        for vector in 0..self.vectors {
            self.assembler.store(self.operand(Place::Memory(slot), vector), self.register(group, vector));
        }
    }

    fn register(&self, group: usize, vector: usize) -> usize {
        SCRATCH + group * self.vectors + vector
    }

    fn operand(&self, place: Place, vector: usize) -> Operand {
        match place {
            Place::Group(group) => Operand::Register(self.register(group, vector)),
            Place::Scratch(register) => Operand::Register(register),
            Place::Memory(slot) => Operand::Strip(slot.offset() + vector * self.assembler.set().vector_bytes()),
        }
    }
}
