//! Tensor cores, and the loads and copies that feed them.

use gpu_ir::code::{Factor, Instruction, Kernel, MatrixStep, Memory, Operand, Register, SwizzledFactor, Variable};

use super::Emitter;

/// The bytes after which `wgmma`'s swizzle repeats, and to which its arrays are aligned.
pub(super) const SWIZZLE_PERIOD: u32 = 1024;

/// The arrays that `wgmma` reads.
pub(super) fn swizzled_arrays(kernel: &Kernel) -> Vec<Memory> {
    let mut arrays = Vec::new();
    kernel.for_each_instruction(|instruction| {
        if let Instruction::Matrix(MatrixStep::SharedMultiplyAdd { right, .. }) = instruction {
            arrays.push(right.start.memory);
        }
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
                self.shared_multiply_add(factor, left, right, sums, adds);
            }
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

    fn shared_multiply_add(
        &mut self,
        factor: Factor,
        left: &[Operand],
        right: SwizzledFactor,
        sums: &[Variable],
        adds: bool,
    ) {
        // A descriptor counts in 16 bytes. It has the address and the distance from block to block, and in its high
        // word that from 8 lines to the next and the kind of swizzle.
        const HIGH_WORD: u32 = (1 << 30) | (SWIZZLE_PERIOD / 16);
        let (block, address) = (right.block_words / 4, self.address(right.start));
        let (base, displacement) = address.split_once('+').unwrap_or((&address, "0"));
        put!(self, "add.u32 %offset, {base}, {displacement}");
        put!(self, "bfe.u32 %offset, %offset, 4, 14");
        put!(self, "wgmma.fence.sync.aligned");
        let (ty, columns, turn) = (suffix(factor), 2 * sums.len(), u32::from(!right.along_terms));
        let sums = sums.iter().map(|&sum| self.variable(sum).to_string()).collect::<Vec<_>>().join(", ");
        for (slice, left) in (0u32..).zip(left.chunks(4)) {
            let (start, leading) =
                if right.along_terms { (slice / 4 * block + slice % 4 * 2, 1) } else { (slice * 128, block) };
            put!(self, "add.u32 %active, %offset, {}", start + (leading << 16));
            put!(self, "mov.b64 %address, {{%active, {HIGH_WORD}}}");
            let (left, keeps) = (self.list(left.iter().copied()), u32::from(adds || slice > 0));
            let operands = format!("{{{sums}}}, {left}, %address, {keeps}, 1, 1, {turn}");
            put!(self, "wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{ty}.{ty} {operands}");
        }
        put!(self, "wgmma.commit_group.sync.aligned");
        put!(self, "wgmma.wait_group.sync.aligned 0");
    }

    fn list(&self, operands: impl Iterator<Item = Operand>) -> String {
        format!("{{{}}}", operands.map(|operand| self.operand(operand).to_string()).collect::<Vec<_>>().join(", "))
    }

    fn results(&self, registers: &[Register]) -> String {
        self.list(registers.iter().copied().map(Operand::Register))
    }
}
