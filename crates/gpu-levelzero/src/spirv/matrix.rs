//! XMX, by the functions of `cl_intel_subgroup_matrix_multiply_accumulate`, which Intel's compiler turns into `dpas`.

use gpu_core::{Error, ErrorKind, Result};
use gpu_ir::code::{Factor, MatrixStep, Type};
use rspirv::dr::Operand::IdRef;
use rspirv::spirv::{Capability, Op};

use super::Emitter;
use super::module::Scalar;

impl Emitter<'_> {
    pub(super) fn matrix_step(&mut self, step: &MatrixStep) -> Result<()> {
        let MatrixStep::MultiplyAdd { unit, left, right, sums, results } = step else {
            return Err(Error::new(ErrorKind::Compile, "Level Zero has no instruction for another vendor's matrices"));
        };
        let factor = if unit.factor == Factor::Bf16 { "bf16" } else { "f16" };
        // The parameters' types, mangled: `int8` or `short8`, then `int8` and `float8`.
        let (term, types) =
            if unit.lanes == 8 { (Scalar::Int(32), "Dv8_iS_Dv8_f") } else { (Scalar::Int(16), "Dv8_sDv8_iDv8_f") };
        let name = format!("intel_sub_group_{factor}_{factor}_matrix_mad_k16");

        self.module.require(Capability::Vector16);
        let parameters = [(left, term), (right, Type::U32.into()), (sums, Type::F32.into())];
        let [a, b, c] = parameters.map(|(values, element)| self.module.vector(element, values.len()));
        let function = self.module.import(&format!("_Z{}{name}{types}", name.len()), c, &[a, b, c]);
        let arguments = parameters.map(|(values, element)| self.pack(values, element));
        let total = self.module.instruction(Op::FunctionCall, c, [function].into_iter().chain(arguments).map(IdRef));
        for (index, &result) in (0..).zip(results) {
            let sum = self.module.element(total, Type::F32, index);
            self.define(result, sum);
        }
        Ok(())
    }
}
