//! The built-in functions of whole vectors and matrices. A matrix is its columns, one after the other.

use gpu_ir::internal::rough_rsqrt;
use naga::MathFunction as F;

use super::number::{Number, zip};

/// `rows` is that of the first operand, if it is a matrix.
pub fn call(function: F, operands: &[&[Number]], rows: usize) -> Option<Vec<Number>> {
    Some(match (function, operands) {
        (F::Dot, &[a, b]) => vec![dot(a, b)],
        (F::Length, &[a]) => vec![length(a)],
        (F::Distance, &[a, b]) => vec![length(&zip([a, b], |[a, b]| a - b))],
        (F::Normalize, &[a]) => zip([a, &[rough_rsqrt(dot(a, a).get()).into()]], |[a, factor]| a * factor),
        (F::Cross, &[a, b]) => [(1, 2), (2, 0), (0, 1)].map(|(i, j)| a[i] * b[j] - a[j] * b[i]).into(),
        (F::FaceForward, &[a, b, c]) => zip([a, &[dot(b, c).get().lt(0).into()]], |[a, faces]| faces.select(a, -a)),
        (F::Reflect, &[ray, normal]) => {
            let twice = dot(ray, normal) * ray[0].like(2.0);
            zip([ray, normal], |[ray, normal]| ray - twice * normal)
        }
        (F::Refract, &[ray, normal, &[ratio]]) => {
            let (cosine, zero, one) = (dot(ray, normal), ratio.like(0.0), ratio.like(1.0));
            let square = one - ratio * ratio * (one - cosine * cosine);
            let (reflects, along) = (square.less(zero), ratio * cosine + square.get().sqrt().into());
            zip([ray, normal], |[ray, normal]| reflects.select(zero, ratio * ray - along * normal))
        }
        (F::Transpose, &[matrix]) => (0..rows).flat_map(|at| row(matrix, rows, at)).collect(),
        (F::Determinant, &[matrix]) => vec![determinant(matrix, rows)],
        _ => return None,
    })
}

fn dot(a: &[Number], b: &[Number]) -> Number {
    let first = a[0] * b[0];
    // Squares cannot cancel, so all of them are fused.
    let are_squares = first.ty().is_float() && a.iter().zip(b).all(|(a, b)| a.get().is(b.get()));
    a.iter().zip(b).skip(1).fold(if are_squares { first.get().into() } else { first }, |sum, (&a, &b)| sum + a * b)
}

fn length(vector: &[Number]) -> Number {
    if let [x] = vector { x.get().abs() } else { dot(vector, vector).get().sqrt() }.into()
}

fn row(matrix: &[Number], rows: usize, at: usize) -> Vec<Number> {
    matrix[at..].iter().step_by(rows).copied().collect()
}

/// The product of a matrix with so many rows, and another or a vector.
pub fn product(left: &[Number], rows: usize, right: &[Number]) -> Vec<Number> {
    let columns = right.chunks(left.len() / rows);
    columns.flat_map(|column| (0..rows).map(move |at| dot(&row(left, rows, at), column))).collect()
}

/// Expands along the first column.
fn determinant(matrix: &[Number], side: usize) -> Number {
    if side == 1 {
        return matrix[0];
    }
    let term = |skipped: usize| {
        let minor: Vec<_> = (side..side * side).filter(|at| at % side != skipped).map(|at| matrix[at]).collect();
        matrix[skipped] * determinant(&minor, side - 1)
    };
    (1..side).fold(term(0), |sum, at| if at % 2 == 0 { sum + term(at) } else { sum - term(at) })
}
