//! Products of `f16` matrices by cooperative matrices, which is how Vulkan reaches tensor cores.

mod shader;

use std::sync::Arc;

use gpu_core::internal::{Product, RawTensor, knob};
use gpu_core::{DType, DeviceKind, Result};
use gpu_ir::code::{Type, Work};

use self::shader::{CHUNK, Tile, Variant};
use crate::arguments::ArgumentLayout;
use crate::context::Context;
use crate::program::{Program, Signature};

/// Tensor cores may truncate as they add, which over more terms would show in `f16`.
const MOST_TERMS: usize = 1 << 16;
/// With a tile for fewer than one in so many compute units, the portable kernel's smaller tiles and split sums win.
const BREAK_EVEN: usize = 8;

/// As [`Driver::matmul`](gpu_core::internal::Driver::matmul).
pub unsafe fn multiply(context: &Arc<Context>, product: &Product<'_>) -> Result<bool> {
    let (adapter, [batch, m, k, n]) = (&context.adapter, product.sizes());
    let info = &adapter.info;
    let tile = adapter.matrix_side.and_then(|side| Tile::fitting(side, &info.target));
    let (Some(tile), DType::F16) = (tile, product.a.dtype()) else { return Ok(false) };
    let groups = batch * m.div_ceil(tile.extent(0) as usize) * n.div_ceil(tile.extent(1) as usize);
    let fills = groups * BREAK_EVEN >= info.compute_units as usize && 4 * m.min(n) >= tile.extent(0) as usize;
    let pays = fills && info.kind != DeviceKind::Software;
    let padded_bytes = 2 * batch * (m.max(n) + CHUNK as usize) * (k + CHUNK as usize);
    let fits = groups <= info.max_workgroups as usize && padded_bytes as u64 <= info.max_allocation;
    if !fits || k > MOST_TERMS || !(pays || knob("matmul_cooperative").is_some()) {
        return Ok(false);
    }
    if product.out.dtype() == DType::F16 && !info.target.f16_conversion {
        // The IR rounds exactly where the device does not.
        let sums = product.out.new_uninitialized(DType::F32, product.out.shape())?;
        // SAFETY: a new tensor of `f32` may stand for the result.
        let taken = unsafe { multiply(context, &Product { out: &sums, ..*product })? };
        return product.out.copy_from(&sums).map(|()| taken);
    }
    let (a, b, out) = (Operand::new(product.a)?, Operand::new(product.b)?, product.out);
    let terms_are_near = [!a.transposed, b.transposed];
    let variant = Variant { tile, terms_are_near, stores_f32: out.dtype() == DType::F32 };
    let arguments = [&[m, k, n, out.offset()][..], &a.layout(), &b.layout()].concat();
    let arguments: Vec<_> = arguments.into_iter().map(|argument| argument as u64).collect();
    let (runtime, tensors) = (out.runtime(), [&a.rows, &b.rows, out]);
    // SAFETY: the shader reads only chunks that `Operand` has made whole and aligned, and writes only `out`.
    unsafe { runtime.launch_own(&variant, || compile(context, variant), groups as u32, &tensors, &arguments)? };
    Ok(true)
}

fn compile(context: &Arc<Context>, variant: Variant) -> Result<Program> {
    let signature = Signature {
        name: "cooperative_matmul",
        full_subgroups: true,
        subgroup_size: Some(variant.tile.lanes),
        work: Work::Product { operands: [0, 1], spans: None },
        writes: vec![false, false, true],
    };
    let members: Vec<_> = (0..shader::ARGUMENTS.len()).map(|position| (position, Type::U32)).collect();
    let arguments = ArgumentLayout { bytes: 4 * members.len() as u32, members, spilled: false };
    Program::new(context, signature, arguments, &variant.shader())
}

/// A batch of matrices as rows of whole, aligned chunks.
struct Operand {
    rows: RawTensor,
    /// Whether those rows are the operand's columns.
    transposed: bool,
}

impl Operand {
    /// Takes the operand where it lies if it can, and otherwise copies it into rows that are padded with zeros.
    fn new(matrices: &RawTensor) -> Result<Self> {
        let transposed = matrices.strides()[1] == 1 && matrices.strides()[2] != 1;
        let rows = if transposed { matrices.transpose(1, 2)? } else { matrices.clone() };
        let ([batch, count, length], strides) = ([0, 1, 2].map(|dim| rows.shape()[dim]), rows.strides());
        let batch_stride = if batch > 1 { strides[0] } else { 0 };
        if strides[2] == 1 && rows.vector_width(&[batch_stride, strides[1], length]) == CHUNK {
            return Ok(Self { rows, transposed });
        }
        let distinct = if batch_stride == 0 { 1 } else { batch };
        let shape = [distinct, count, length.next_multiple_of(CHUNK as usize)];
        let padded = rows.new_uninitialized(DType::F16, &shape)?;
        padded.slice(2, 0, length, 1)?.copy_from(&rows.slice(0, 0, distinct, 1)?)?;
        padded.slice(2, length, shape[2], 1)?.fill(gpu_ir::Value::from(0.0f32).erase())?;
        Ok(Self { rows: padded.expand(&[batch, count, shape[2]])?, transposed })
    }

    /// In chunks: the first matrix's start, and the distances between matrices and between rows.
    fn layout(&self) -> [usize; 3] {
        [self.rows.offset(), self.rows.strides()[0], self.rows.strides()[1]].map(|elements| elements / CHUNK as usize)
    }
}
