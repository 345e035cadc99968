//! The diagonals and triangles of matrices.

use gpu_core::internal::{Dims, RawTensor, map_one};
use gpu_core::{DType, Result, refuse};

#[derive(Clone, Copy)]
pub(super) enum Triangle {
    Lower,
    Upper,
}

/// Each matrix with 0 outside a triangle, which ends with the diagonal that is so many places above the main one.
pub(super) fn triangle(x: &RawTensor, kept: Triangle, diagonal: isize) -> Result<RawTensor> {
    let &[.., rows, columns] = &**x.shape() else {
        refuse!("`x` has shape {:?}, and must have two dims or more", x.shape())
    };
    if x.is_empty() {
        return x.copy();
    }
    let dtype = if rows + columns < i32::MAX as usize { DType::I32 } else { DType::I64 };
    let numbers = RawTensor::arange(x.runtime(), dtype, rows.max(columns))?;
    let (row, column) = (numbers.slice(0, 0, rows, 1)?.unsqueeze(1)?, numbers.slice(0, 0, columns, 1)?);
    let diagonal = diagonal.clamp(-(rows as isize), columns as isize) as i64;
    map_one(&[x, &row, &column], x.dtype(), |x| {
        let above = x[2] - x[1];
        let is_kept = match kept {
            Triangle::Lower => above.le(diagonal),
            Triangle::Upper => above.ge(diagonal),
        };
        is_kept.select(x[0], 0)
    })
}

/// That diagonal of a matrix, or the square matrix that has a vector there.
pub(super) fn diag(x: &RawTensor, diagonal: isize) -> Result<RawTensor> {
    let (top, left) = (diagonal.min(0).unsigned_abs(), diagonal.max(0).unsigned_abs());
    match **x.shape() {
        [len] => {
            let size = len.saturating_add(top + left);
            let (shape, start) = (Dims::shape(&[size, size])?, top * size + left);
            let end = if len == 0 { start } else { start + (len - 1) * (size + 1) + 1 };
            x.copy()?.among_zeros(0, size * size, start, end, size + 1)?.reshape(&shape)
        }
        [rows, columns] => {
            let (top, left) = (top.min(rows), left.min(columns));
            let len = (rows - top).min(columns - left);
            let square = x.slice(0, top, top + len, 1)?.slice(1, left, left + len, 1)?;
            square.flatten()?.slice(0, 0, len * len, len + 1)?.copy()
        }
        _ => refuse!("`x` has shape {:?}, and must be a vector or a matrix", x.shape()),
    }
}
