//! Hopper's kernel. A workgroup stays on its multiprocessor and takes job after job, with a role for each warpgroup:
//! one loads tiles with the bulk copy engine, two multiply 64 rows each with `wgmma`, and for f32 one splits B.

use super::code::{Class, Code, Reg, put, vector};
use super::epilogue::Piece;
use super::output::{Destination, STAGING_BYTES};
use super::ring::{BARRIER_BYTES_PER_STAGE, Event, Ring, arrive};
use super::schedule::{Job, rank};
use super::tile::{Layout, PERIOD, SLICES, add_to, split};
use super::variant::{Arithmetic, LINE, Major, TILE_ROWS, Variant};

const MULTIPLYING_WARPS: u32 = 8;
const RING_BYTES: u32 = 192 << 10;
const MOST_STAGES: u32 = 8;
const BARRIERS_START: u32 = RING_BYTES + MULTIPLYING_WARPS * STAGING_BYTES;
const A_BYTES: u32 = TILE_ROWS * LINE;

pub(super) const SHARED_BYTES: u32 = BARRIERS_START + MOST_STAGES * BARRIER_BYTES_PER_STAGE;

/// The parameters that are tensor maps.
pub(super) const MAPS: [&str; 3] = ["a_map", "b_map", "out_map"];

pub(super) fn threads(variant: &Variant) -> u32 {
    if variant.arithmetic == Arithmetic::SplitF32 { 512 } else { 384 }
}

/// The lines that one bulk copy of A (0) or B (1) brings.
pub(super) fn box_lines(variant: &Variant, operand: usize) -> u32 {
    match variant.majors[operand] {
        Major::K => [TILE_ROWS, variant.columns / variant.cluster][operand],
        Major::Side => variant.arithmetic.line(),
    }
}

struct Kernel<'c> {
    code: &'c Code,
    variant: &'c Variant,
    epilogue: Option<&'c Piece>,
    shared: Reg<'c>,
    ring: Ring<'c>,
    warp: Reg<'c>,
    lane: Reg<'c>,
}

pub(super) fn write(code: &Code, variant: &Variant, epilogue: Option<&Piece>) {
    let (thread, shared) = (code.word("%tid.x"), code.word("tiles"));
    // The shuffle tells the compiler that a warp's lanes agree, so that descriptors stay in uniform registers.
    let warp = code.compute(Class::Word, "shfl.sync.idx.b32", format_args!("{}, 0, 31, -1", thread >> 5));
    let splits = variant.arithmetic == Arithmetic::SplitF32;
    let stage_bytes = A_BYTES + variant.columns * LINE * if splits { 2 } else { 1 };
    let ring = Ring::new(shared, shared + BARRIERS_START, (RING_BYTES / stage_bytes).min(MOST_STAGES), stage_bytes);
    let kernel = Kernel { code, variant, epilogue, shared, ring, warp, lane: thread & 31 };

    code.when(thread.eq(0), || {
        MAPS.iter().for_each(|name| put!(code, "prefetch.tensormap [{}]", kernel.map(name)));
        let releases = MULTIPLYING_WARPS * variant.cluster;
        ring.initialize([(Event::Loaded, 1), (Event::Split, variant.columns / 32), (Event::Released, releases)]);
    });
    put!(code, "bar.sync 0");
    if variant.cluster > 1 {
        put!(code, "barrier.cluster.arrive");
        put!(code, "barrier.cluster.wait");
    }

    // The roles share out the registers that the workgroup starts with: 168 a thread, or 128 with four warpgroups.
    let role = |warps: Reg<'_>, change: &str, registers: u32, body: &dyn Fn()| {
        code.when(warps, || {
            if variant.columns == variant.arithmetic.columns()[0] {
                put!(code, "setmaxnreg.{change}.sync.aligned.u32 {registers}");
            }
            body();
            put!(code, "ret");
        });
    };
    role(warp.lt(MULTIPLYING_WARPS), "inc", if splits { 200 } else { 232 }, &|| kernel.multiply());
    role((warp >> 2).eq(2), "dec", 40, &|| code.when(thread.eq(32 * MULTIPLYING_WARPS), || kernel.load()));
    if splits {
        role((warp >> 2).eq(3), "dec", 72, &|| code.when((warp & 3).lt(variant.columns / 32), || kernel.split_b()));
    }
}

impl<'c> Kernel<'c> {
    fn map(&self, name: &str) -> Reg<'c> {
        self.code.compute(Class::Long, "cvta.param.u64", self.code.compute(Class::Long, "mov.u64", name))
    }

    fn layout(&self, major: Major) -> Layout {
        Layout { arithmetic: self.variant.arithmetic, major }
    }

    fn load(&self) {
        let Self { code, variant, ring, .. } = *self;
        Job::for_each(code, variant, |job| {
            job.for_each_step(|step| {
                ring.wait(Event::Released);
                let (loaded, bytes) = (ring.barrier(Event::Loaded), A_BYTES + variant.columns * LINE);
                put!(code, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [{loaded}], {bytes}");
                let k = step * variant.arithmetic.line();
                self.load_tile(job, 0, k, ring.tiles(), 1);
                self.load_tile(job, 1, k, ring.tiles() + A_BYTES, variant.cluster);
                ring.advance();
            });
        });
        // The barriers must outlive the other workgroups' arrivals.
        if variant.cluster > 1 {
            ring.wait_until_empty();
        }
    }

    /// Copies this workgroup's share of a tile to each of the `sharers` that need it.
    fn load_tile(&self, job: &Job<'c>, operand: usize, k: Reg<'c>, tile: Reg<'c>, sharers: u32) {
        const COPY: &str = "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes";
        let Self { code, variant, ring, .. } = *self;
        let (map, loaded) = (self.map(MAPS[operand]), ring.barrier(Event::Loaded));
        let share = variant.sides()[operand] / sharers;
        for first in (0..share).step_by(box_lines(variant, operand) as usize) {
            let side = (rank(code, variant) & (sharers - 1)) * share + first;
            let (inner, outer) = variant.majors[operand].inner_first(job.corner[operand] + side, k);
            let corner = vector(&[inner, outer, job.batches[operand]]);
            let operands = format!("[{}], [{map}, {corner}], [{loaded}]", tile + side * LINE);
            match sharers {
                1 => put!(code, "{COPY} {operands}"),
                _ => put!(code, "{COPY}.multicast::cluster {operands}, {}", (1 << sharers) - 1),
            }
        }
    }

    /// Turns B's tile into its high parts, K-major as TF32 must be, and puts the low parts after it. Each warp has a
    /// square block, which takes the same bytes in either layout, and each lane a column of B.
    fn split_b(&self) {
        let Self { code, variant, ring, warp, lane, .. } = *self;
        let (column, zero) = ((warp & 3) * 32 + lane, code.word(0));
        let [from, to] = [variant.majors[1], Major::K].map(|major| self.layout(major).cursor(column, zero));
        Job::for_each(code, variant, |job| {
            job.for_each_step(|_| {
                ring.wait(Event::Loaded);
                let highs = ring.tiles() + A_BYTES;
                let read_four = |k: u32| match variant.majors[1] {
                    Major::Side => (k..k + 4).map(|k| from.load(highs, 0, k)).collect(),
                    Major::K => {
                        let values = code.registers(Class::Word, 4);
                        put!(code, "ld.shared.v4.b32 {}, {}", vector(&values), from.address(highs, 0, k));
                        values
                    }
                };
                let values: Vec<_> = (0..32).step_by(4).map(|k| (k, read_four(k))).collect();
                put!(code, "bar.warp.sync -1");
                for (k, values) in values {
                    let (high, low) = split(&values);
                    for (tile, part) in [(highs, high), (highs + variant.columns * LINE, low)] {
                        put!(code, "st.shared.v4.b32 {}, {}", to.address(tile, 0, k), vector(&part));
                    }
                }
                put!(code, "fence.proxy.async.shared::cta");
                put!(code, "bar.warp.sync -1");
                arrive(ring.barrier(Event::Split), lane, 1);
                ring.advance();
            });
        });
    }

    fn multiply(&self) {
        let Self { code, variant, warp, lane, .. } = *self;
        let splits = variant.arithmetic == Arithmetic::SplitF32;
        if splits {
            put!(code, "@{} bar.arrive 1, 256", warp.gt(3));
        }
        Job::for_each(code, variant, |job| {
            let sums = if splits { self.sum_parts(job) } else { self.sum(job) };
            let to = Destination { matrix: job.matrix, row: job.corner[0] + warp * 16, column: job.corner[1], lane };
            // Each part is finished only as it is stored, which frees its registers for the next.
            let results = (0u32..).step_by(64).zip(sums.chunks(32)).flat_map(|(across, sums)| match self.epilogue {
                Some(epilogue) => epilogue.apply(&Destination { column: to.column + across, ..to }, sums),
                None => sums.to_vec(),
            });
            if variant.aligned_output {
                to.store_in_bulk(variant, results, self.shared + RING_BYTES + warp * STAGING_BYTES, self.map(MAPS[2]));
            } else {
                to.store(variant, &results.collect::<Vec<_>>());
            }
        });
        // Shared memory must outlive the copies that read it.
        put!(code, "cp.async.bulk.wait_group.read 0");
    }

    /// Sums all of a job in the tensor cores, with one step in flight while the next is issued.
    fn sum(&self, job: &Job<'c>) -> Vec<Reg<'c>> {
        let Self { code, variant, ring, warp, lane, .. } = *self;
        let (sums, in_flight) = (code.registers(Class::Word, variant.columns / 2), code.word(0));
        job.for_each_step(|step| {
            ring.wait(Event::Loaded);
            let (a, b) = (ring.tiles() + (warp >> 2) * (A_BYTES / 2), ring.tiles() + A_BYTES);
            let [a, b] = [(a, 0), (b, 1)].map(|(tile, operand)| descriptors(tile, variant.majors[operand]));
            let started = step.gt(job.first_step);
            put!(code, "wgmma.fence.sync.aligned");
            for (slice, (a, b)) in a.iter().zip(b).enumerate() {
                self.wgmma(&sums, &a.to_string(), b, &if slice == 0 { started.to_string() } else { "1".into() });
            }
            put!(code, "wgmma.commit_group.sync.aligned");
            put!(code, "wgmma.wait_group.sync.aligned 1");
            code.when(started, || arrive(in_flight, lane, variant.cluster));
            in_flight.set(ring.barrier(Event::Released));
            ring.advance();
        });
        put!(code, "wgmma.wait_group.sync.aligned 0");
        arrive(in_flight, lane, variant.cluster);
        sums
    }

    /// Sums each step's three products in the tensor cores, the small ones first, and the steps outside them. A is
    /// split in registers.
    fn sum_parts(&self, job: &Job<'c>) -> Vec<Reg<'c>> {
        let Self { code, variant, ring, warp, lane, .. } = *self;
        let totals = code.zeros(Class::Word, variant.columns / 2);
        let a = self.layout(variant.majors[0]).fragment_cursor(warp * 16, lane);
        job.for_each_step(|_| {
            ring.wait(Event::Loaded);
            let (a_high, a_low): (Vec<_>, Vec<_>) =
                (0..SLICES).map(|slice| split(&a.fragment(ring.tiles(), slice))).unzip();
            let [b_high, b_low] =
                [A_BYTES, A_BYTES + variant.columns * LINE].map(|start| descriptors(ring.tiles() + start, Major::K));
            ring.wait(Event::Split);
            let products = [(&a_low, &b_high), (&a_high, &b_low), (&a_high, &b_high)];
            for first in (0..SLICES).step_by(variant.summed_slices as usize) {
                let slices = first as usize..(first + variant.summed_slices) as usize;
                let terms =
                    products.iter().flat_map(|(a, b)| slices.clone().map(|slice| (vector(&a[slice]), b[slice])));
                let sums = self.sum_in_turn(terms);
                if first + variant.summed_slices == SLICES {
                    arrive(ring.barrier(Event::Released), lane, 1);
                }
                add_to(&totals, &sums);
            }
            ring.advance();
        });
        totals
    }

    /// The two warpgroups take turns, at barriers 1 and 2, so that one multiplies while the other adds and splits.
    fn sum_in_turn(&self, terms: impl Iterator<Item = (String, Reg<'c>)>) -> Vec<Reg<'c>> {
        let (code, warpgroup) = (self.code, self.warp >> 2);
        let sums = code.registers(Class::Word, self.variant.columns / 2);
        put!(code, "bar.sync {}, 256", warpgroup + 1);
        put!(code, "wgmma.fence.sync.aligned");
        for (index, (a, b)) in terms.enumerate() {
            self.wgmma(&sums, &a, b, if index == 0 { "0" } else { "1" });
        }
        put!(code, "wgmma.commit_group.sync.aligned");
        put!(code, "bar.arrive {}, 256", (warpgroup ^ 1) + 1);
        put!(code, "wgmma.wait_group.sync.aligned 0");
        sums
    }

    fn wgmma(&self, sums: &[Reg<'c>], a: &str, b: Reg<'c>, accumulate: &str) {
        let Variant { arithmetic, columns, majors, .. } = *self.variant;
        let (ty, k) = (arithmetic.suffix(), arithmetic.line() / SLICES);
        let [turn_a, turn_b] = majors.map(|major| u32::from(major == Major::Side));
        let turns = if arithmetic.size() == 2 { format!(", {turn_a}, {turn_b}") } else { String::new() };
        let operands = format!("{}, {a}, {b}, {accumulate}, 1, 1{turns}", vector(sums));
        put!(self.code, "wgmma.mma_async.sync.aligned.m64n{columns}k{k}.f32.{ty}.{ty} {operands}");
    }
}

/// The matrix descriptor of each slice of a tile. Only 16-bit tiles can be side-major.
fn descriptors(tile: Reg<'_>, major: Major) -> Vec<Reg<'_>> {
    const SWIZZLE_128: u32 = 1 << 30;
    // The leading offset is from block to block, and unused if K-major. The stride offset is from 8 lines to the next.
    let (leading, slice_bytes) = if major == Major::K { (16, LINE / SLICES) } else { (64 * LINE, 16 * LINE) };
    // In a cluster, an address also holds the workgroup's rank.
    let low = ((tile & 0x3ffff) >> 4) + ((leading >> 4) << 16);
    let high = tile.code.word(SWIZZLE_128 | (PERIOD >> 4));
    let of_slice = |slice| tile.code.compute(Class::Long, "mov.b64", vector(&[low + slice * (slice_bytes >> 4), high]));
    (0..SLICES).map(of_slice).collect()
}
