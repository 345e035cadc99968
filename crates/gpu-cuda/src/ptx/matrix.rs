//! Tensor cores, and the loads and copies that feed them.

use gpu_ir::code::{Factor, MatrixStep, Operand, Register};

use super::Emitter;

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

    fn list(&self, operands: impl Iterator<Item = Operand>) -> String {
        format!("{{{}}}", operands.map(|operand| self.operand(operand).to_string()).collect::<Vec<_>>().join(", "))
    }

    fn results(&self, registers: &[Register]) -> String {
        self.list(registers.iter().copied().map(Operand::Register))
    }
}
