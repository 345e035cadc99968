//! Cooperative matrices. They are all spelled as 16 × 16, and naga gives a factor the type of the words that it is
//! loaded from. They get their real shape and type in the SPIR-V.

use gpu_core::Result;
use gpu_ir::code::{MatrixStep, Role, Slot};

use super::Emitter;
use super::access::Shape;
use super::expression::unsupported;

pub const SUMS: &str = "coop_mat16x16<f32, C>";

impl Emitter<'_> {
    pub(super) fn matrix_step(&mut self, step: &MatrixStep) -> Result<()> {
        self.extensions.insert("wgpu_cooperative_matrix");
        let statement = match *step {
            MatrixStep::Clear(Slot(sums)) => format!("m{sums} = {SUMS}();"),
            MatrixStep::Load { to: Slot(to), ref from, pitch, by_columns } => {
                let (binding, ty) = match self.kernel.slots[to as usize] {
                    Role::Left => ("let ", "coop_mat16x16<f32, A>"),
                    Role::Right => ("let ", "coop_mat16x16<f32, B>"),
                    Role::Sums => ("", SUMS),
                };
                let load = if by_columns { "coopLoad" } else { "coopLoadT" };
                let first = self.element(from, Shape::Plain(4), false).0;
                format!("{binding}m{to} = {load}<{ty}>(&{first}, {}u);", pitch / 4)
            }
            // naga needs the `let`.
            MatrixStep::Store { from: Slot(from), ref to, pitch } => {
                let first = self.element(to, Shape::Plain(4), false).0;
                format!("{{ let sums = m{from}; coopStoreT(sums, &{first}, {}u); }}", pitch / 4)
            }
            MatrixStep::AddProduct { sums: Slot(sums), left: Slot(left), right: Slot(right) } => {
                format!("m{sums} = coopMultiplyAdd(m{left}, m{right}, m{sums});")
            }
            MatrixStep::Scale { sums: Slot(sums), by: Slot(by) } => {
                format!("m{sums} = m{sums} - m{by}; // Becomes a product in the SPIR-V.")
            }
            _ => return Err(unsupported("another vendor's matrix step")),
        };
        self.line(&statement);
        Ok(())
    }
}
