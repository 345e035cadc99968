//! Tensor cores, and the loads and copies that feed them.

use gpu_ir::code::{
    Factor, Instruction, Kernel, MatrixStep, Memory, Operand, PipelineStep, Register, SwizzledFactor, TeamFactor,
    Variable,
};

use super::Emitter;

/// The bytes after which `wgmma`'s swizzle repeats, and to which its arrays are aligned.
pub(super) const SWIZZLE_PERIOD: u32 = 1024;

/// The arrays that `wgmma` or bulk copies use.
pub(super) fn swizzled_arrays(kernel: &Kernel) -> Vec<Memory> {
    let mut arrays = Vec::new();
    kernel.for_each_instruction(|instruction| match instruction {
        Instruction::Matrix(MatrixStep::SharedMultiplyAdd { right, .. }) => arrays.push(right.start.memory),
        Instruction::Matrix(MatrixStep::Pipeline(
            PipelineStep::Load { to: boxes, .. } | PipelineStep::Store { from: boxes, .. },
        )) => arrays.push(boxes.memory),
        _ => {}
    });
    arrays
}

fn suffix(factor: Factor) -> &'static str {
    match factor {
        Factor::F16 => "f16",
        Factor::Bf16 => "bf16",
        Factor::Tf32 => "tf32",
        Factor::F64 => "f64",
    }
}

impl Emitter<'_> {
    pub(super) fn matrix_step(&mut self, step: &MatrixStep) {
        match *step {
            MatrixStep::MultiplyAdd { unit, ref left, ref right, ref sums, ref results } => {
                let ([m, n, k], ty) = (unit.shape, suffix(unit.factor));
                let sum = if unit.factor == Factor::F64 { "f64" } else { "f32" };
                let [left, right, sums] = [left, right, sums].map(|operands| self.list(operands.iter().copied()));
                let operands = format!("{}, {left}, {right}, {sums}", self.results(results));
                put!(self, "mma.sync.aligned.m{m}n{n}k{k}.row.col.{sum}.{ty}.{ty}.{sum} {operands}");
            }
            MatrixStep::SharedMultiplyAdd { factor, ref left, right, ref sums, adds } => {
                self.start_products(factor, sums, adds, left.len() / 4, |emitter, slice| {
                    emitter.describe("%address", right, slice as u32);
                    let left = emitter.list(left[4 * slice..][..4].iter().copied());
                    [(left, None), ("%address".into(), Some(right.along_terms))]
                });
                self.pipeline_step(&PipelineStep::AwaitProducts(0));
            }
            MatrixStep::Pipeline(ref step) => self.pipeline_step(step),
            MatrixStep::LoadBlocks { ref results, row, transposed } => {
                let (address, count, turn) = (self.address(row), results.len(), if transposed { ".trans" } else { "" });
                put!(
                    self,
                    "ldmatrix.sync.aligned.m8n8.x{count}{turn}.shared.b16 {}, [{address}]",
                    self.results(results)
                );
            }
            MatrixStep::Pack { result, factor, low, high } => {
                let (result, low, high) = (self.register(result), self.operand(low), self.operand(high));
                put!(self, "cvt.rn.{}x2.f32 {result}, {high}, {low}", suffix(factor));
            }
            MatrixStep::StartCopy { from, to, present } => {
                let (from, to) = (self.address(from), self.address(to));
                put!(self, "selp.u32 %active, 16, 0, {}", self.operand(present));
                put!(self, "cp.async.cg.shared.global [{to}], [{from}], 16, %active");
            }
            MatrixStep::GroupCopies => put!(self, "cp.async.commit_group"),
            MatrixStep::AwaitCopies(in_flight) => put!(self, "cp.async.wait_group {in_flight}"),
            _ => unreachable!("the target has no opaque unit"),
        }
    }

    /// `pair` names each of so many pairs of slices, and says of those in workgroup memory whether they lie along the terms.
    pub(super) fn start_products(
        &mut self,
        factor: Factor,
        sums: &[Variable],
        adds: bool,
        pairs: usize,
        pair: impl Fn(&mut Self, usize) -> [(String, Option<bool>); 2],
    ) {
        let (ty, columns, bytes) = (suffix(factor), 2 * sums.len(), factor.format().bytes());
        let sums = sums.iter().map(|&sum| self.variable(sum).to_string()).collect::<Vec<_>>().join(", ");
        put!(self, "wgmma.fence.sync.aligned");
        for number in 0..pairs {
            let ([(left, left_lies), (right, right_lies)], keeps) = (pair(self, number), u32::from(adds || number > 0));
            let lie = [left_lies, right_lies].into_iter().flatten().filter(|_| bytes == 2);
            let turns: String = lie.map(|along_terms| if along_terms { ", 0" } else { ", 1" }).collect();
            let operands = format!("{{{sums}}}, {left}, {right}, {keeps}, 1, 1{turns}");
            put!(self, "wgmma.mma_async.sync.aligned.m64n{columns}k{}.f32.{ty}.{ty} {operands}", 32 / bytes);
        }
        put!(self, "wgmma.commit_group.sync.aligned");
    }

    pub(super) fn team_factor(&self, factor: &TeamFactor) -> (String, Option<bool>) {
        match *factor {
            TeamFactor::Held(ref registers) => (self.list(registers.iter().copied()), None),
            TeamFactor::Shared { description, along_terms } => {
                (self.operand(description).to_string(), Some(along_terms))
            }
        }
    }

    /// A descriptor counts in 16 bytes. It has the address and the distance from block to block, and in its high word
    /// that from 8 lines to the next and the kind of swizzle.
    pub(super) fn describe(&mut self, register: &str, factor: SwizzledFactor, slice: u32) {
        const HIGH_WORD: u32 = (1 << 30) | (SWIZZLE_PERIOD / 16);
        let (block, address) = (factor.block_words / 4, self.address(factor.start));
        let (base, displacement) = address.split_once('+').unwrap_or((&address, "0"));
        let (start, leading) =
            if factor.along_terms { (slice / 4 * block + slice % 4 * 2, 1) } else { (slice * 128, block) };
        put!(self, "add.u32 %offset, {base}, {displacement}");
        // In a cluster, an address also holds the workgroup's place.
        put!(self, "bfe.u32 %offset, %offset, 4, 14");
        put!(self, "add.u32 %offset, %offset, {}", start + (leading << 16));
        put!(self, "mov.b64 {register}, {{%offset, {HIGH_WORD}}}");
    }

    pub(super) fn list(&self, operands: impl Iterator<Item = Operand>) -> String {
        format!("{{{}}}", operands.map(|operand| self.operand(operand).to_string()).collect::<Vec<_>>().join(", "))
    }

    fn results(&self, registers: &[Register]) -> String {
        self.list(registers.iter().copied().map(Operand::Register))
    }
}
