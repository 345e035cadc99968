//! Matrix products by `gemm`, in blocks that are spread over the threads. How sums are cut depends on the sizes and
//! strides alone, so the results are the same for any number of threads.

use std::ops::AddAssign;
use std::sync::{LazyLock, mpsc};

use gpu_core::internal::{Product, RawTensor};
use gpu_core::{DType, Error, ErrorKind, Float, Result};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};

use crate::HOST;
use crate::access::Region;
use crate::driver::Task;

/// A block with no more rows and columns is not cut: its operands would be packed too often.
const SHORT_SIDE: usize = 256;
/// `gemm` sums a result of at most so many elements in another order, so no block is cut down to that.
const SMALL_RESULT: usize = 256;
/// Blocks for each of several threads, so that they finish at about the same time.
const BLOCKS_PER_THREAD: usize = 2;
/// Sums of more terms are added in halves, which also gives a small result work for every thread.
const MOST_TERMS: usize = 4096;
/// The most terms that are added one after another. `gemm` would take more, as many as suit the host's caches.
const SPAN: usize = 256;
/// A batch of fewer multiplications is done before another thread could wake.
const WORTH_SHARING: usize = 1 << 21;
/// Each multiplication with a vector waits for memory, as long as so many others take.
const VECTOR_COST: usize = 8;

/// Threads that run none of the user's tasks. In the user's pool, a thread that waits for its blocks could pick up a
/// task that needs the device, which it holds; or all the threads could be waiting for the device.
static WORKERS: LazyLock<Result<ThreadPool, ThreadPoolBuildError>> = LazyLock::new(|| {
    let builder = ThreadPoolBuilder::new().thread_name(|number| format!("gpu-cpu matmul {number}"));
    builder.num_threads(HOST.compute_units as usize).build()
});

/// Launches [`multiply`], on copies in `f32` where the operands have 16 bits.
///
/// # Safety
/// The product is valid.
pub unsafe fn queue(product: &Product<'_>) -> Result<()> {
    let dtype = if product.a.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let ([_, m, _, n], out) = (product.sizes(), product.out);
    // `gemm` is quick only with a vector whose elements lie side by side.
    let operand = |tensor: &RawTensor, is_vector| {
        if is_vector { tensor.to_dtype(dtype)?.contiguous() } else { tensor.to_dtype(dtype) }
    };
    let (a, b) = (operand(product.a, m == 1)?, operand(product.b, n == 1)?);
    let widened = (out.dtype() != dtype).then(|| out.new_uninitialized(dtype, out.shape())).transpose()?;
    let tensors = [&a, &b, widened.as_ref().unwrap_or(out)];
    let layouts =
        tensors.map(|tensor| [tensor.offset(), tensor.strides()[0], tensor.strides()[1], tensor.strides()[2]]);
    let arguments: Vec<_> = product.sizes().iter().chain(layouts.as_flattened()).map(|&size| size as u64).collect();
    // SAFETY: the tensors are as the caller gave them but of one type, and the arguments describe them.
    unsafe { out.runtime().launch_own(&dtype, || Ok(Task::Product(dtype)), 1, &tensors, &arguments)? };
    widened.map_or(Ok(()), |sums| out.copy_from(&sums))
}

/// # Safety
/// The memory and the arguments are those of [`queue`], and nothing else uses the memory meanwhile.
pub unsafe fn multiply(dtype: DType, memory: &[Region], arguments: &[u64]) -> Result<()> {
    let fours = |number: usize| std::array::from_fn(|place| arguments[4 * number + place] as usize);
    let (sizes, tensors) = (fours(0), [0, 1, 2].map(|number| (memory[number], fours(number + 1))));
    // SAFETY: the caller's conditions are the same.
    unsafe {
        match dtype {
            DType::F64 => multiply_as::<f64>(sizes, tensors),
            _ => multiply_as::<f32>(sizes, tensors),
        }
    }
}

/// A tensor's memory, with its offset and its three strides.
type Batch = (Region, [usize; 4]);

unsafe fn multiply_as<T: Float + AddAssign>([batch, m, k, n]: [usize; 4], tensors: [Batch; 3]) -> Result<()> {
    let threads = HOST.compute_units as usize;
    let is_vector = m == 1 || n == 1;
    let work = [m, k, n, if is_vector { VECTOR_COST } else { 1 }].into_iter().fold(batch, usize::saturating_mul);
    let is_one_block = batch == 1 && m.max(n) <= SHORT_SIDE && k <= if is_vector { SPAN } else { MOST_TERMS };
    let is_shared = threads > 1 && work >= WORTH_SHARING && !is_one_block;
    let shares = if is_shared { (BLOCKS_PER_THREAD * threads).div_ceil(batch) } else { 1 };
    let multiply_one = move |number| {
        let [a, b, out] = tensors.map(|tensor| Matrix::<T>::of(tensor, number));
        // SAFETY: each matrix has these sizes, and each `out` is apart from all else.
        unsafe { Block { a, b, out, m, k, n, shares, is_shared }.multiply() };
    };
    if !is_shared {
        (0..batch).for_each(multiply_one);
        return Ok(());
    }
    let failure = |error: &dyn std::fmt::Display| Error::new(ErrorKind::Driver, format!("matmul's threads: {error}"));
    let (done, finished) = mpsc::channel();
    WORKERS.as_ref().map_err(|error| failure(error))?.spawn(move || {
        (0..batch).into_par_iter().for_each(multiply_one);
        _ = done.send(());
    });
    finished.recv().map_err(|error| failure(&error))
}

#[derive(Clone, Copy)]
struct Matrix<T> {
    first: *mut T,
    strides: [usize; 2],
}

// SAFETY: threads only read the operands, and write separate blocks of the result.
unsafe impl<T> Sync for Matrix<T> {}

impl<T> Matrix<T> {
    fn of((memory, [offset, between, down, across]): Batch, number: usize) -> Self {
        Self { first: memory.start().cast::<T>().wrapping_add(offset + number * between), strides: [down, across] }
    }

    fn skip(self, row: usize, column: usize) -> Self {
        Self { first: self.first.wrapping_add(row * self.strides[0] + column * self.strides[1]), ..self }
    }
}

/// `out = a * b`, for `[m, k]` by `[k, n]`.
#[derive(Clone, Copy)]
struct Block<T> {
    a: Matrix<T>,
    b: Matrix<T>,
    out: Matrix<T>,
    m: usize,
    k: usize,
    n: usize,
    /// About how many blocks to cut the result into.
    shares: usize,
    /// Whether this runs among the [`WORKERS`], and so may call on rayon.
    is_shared: bool,
}

impl<T: Float + AddAssign> Block<T> {
    /// # Safety
    /// The operands can be read and the result written, and it overlaps nothing that is in use.
    unsafe fn multiply(&self) {
        let Self { a, b, out, m, k, n, shares, is_shared } = *self;
        // With a vector, `gemm` takes dot products in many lanes, or else adds each term straight to the result.
        let (is_vector, takes_dots) = (m == 1 || n == 1, a.strides[1] == 1 && b.strides[0] == 1);
        let (most_terms, span) = match (is_vector, takes_dots) {
            (true, true) => (MOST_TERMS, MOST_TERMS),
            (true, false) => (SPAN, SPAN),
            (false, _) => (MOST_TERMS, SPAN),
        };
        // Half of a long sum waits in a temporary as large as the block. With a vector, threads take whole lines.
        let cuts = if is_vector { shares > 1 && (takes_dots || k <= SPAN) } else { shares > 1 || k > MOST_TERMS };
        let cuts = cuts && m.max(n) / 2 * m.min(n) > SMALL_RESULT;
        let half = Self { shares: shares.div_ceil(2), ..*self };
        // SAFETY: the halves lie within this block, and write different elements.
        let both = |first: Self, second: Self| unsafe {
            if is_shared {
                rayon::join(|| first.multiply(), || second.multiply())
            } else {
                (first.multiply(), second.multiply())
            }
        };
        if cuts && m > SHORT_SIDE && m >= n {
            let rest = Self { a: a.skip(m / 2, 0), out: out.skip(m / 2, 0), m: m - m / 2, ..half };
            both(Self { m: m / 2, ..half }, rest);
        } else if cuts && n > SHORT_SIDE {
            let rest = Self { b: b.skip(0, n / 2), out: out.skip(0, n / 2), n: n - n / 2, ..half };
            both(Self { n: n / 2, ..half }, rest);
        } else if k > most_terms {
            let mut later = vec![T::from_f64(0.0); m * n];
            let apart = Matrix { first: later.as_mut_ptr(), strides: [n, 1] };
            let half = if is_vector { half } else { *self };
            let rest = Self { a: a.skip(0, k / 2), b: b.skip(k / 2, 0), out: apart, k: k - k / 2, ..half };
            both(Self { k: k / 2, ..half }, rest);
            // SAFETY: the place is in the result, which the first half has filled.
            later.into_iter().enumerate().for_each(|(at, sum)| unsafe { *out.skip(at / n, at % n).first += sum });
        } else {
            let [[a0, a1], [b0, b1], [c0, c1]] = [a, b, out].map(|matrix| matrix.strides.map(usize::cast_signed));
            let (c, one, alone) = (out.first, T::from_f64(1.0), gemm::Parallelism::None);
            for start in (0..k).step_by(span) {
                let (a, b, k, adds) = (a.skip(0, start).first, b.skip(start, 0).first, span.min(k - start), start > 0);
                // SAFETY: the caller's conditions are the same, and the result is read only after it was written.
                unsafe {
                    gemm::gemm(m, n, k, c, c1, c0, adds, a, a1, a0, b, b1, b0, one, one, false, false, false, alone);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a` and `b` have these strides, and read the same values from the start.
    fn product(values: &[f32], [m, k, n]: [usize; 3], strides: [[usize; 2]; 2], shares: usize) -> Vec<f32> {
        let mut sums = vec![f32::NAN; m * n];
        let [a, b] = strides.map(|strides| Matrix { first: values.as_ptr().cast_mut(), strides });
        let out = Matrix { first: sums.as_mut_ptr(), strides: [n, 1] };
        assert!(values.len() >= 2 * k * m.max(n));
        // SAFETY: no stride here more than doubles an operand, which is only read.
        unsafe { Block { a, b, out, m, k, n, shares, is_shared: shares > 1 }.multiply() };
        sums
    }

    #[test]
    fn every_layout_is_right_and_has_the_same_bits_on_any_threads() {
        let values: Vec<_> = (0..3_000_000).map(|at| (f64::from(at) * 0.7).sin() as f32).collect();
        let vectors = [[1, 700, 531], [1027, 700, 1], [1, 9000, 41], [41, 9000, 1], [1, 33, 1100]];
        let matrices = [[257, 300, 2], [2, 300, 513], [300, 2, 270], [270, 257, 70], [3, 9000, 17]];
        for sizes @ [m, k, n] in vectors.into_iter().chain(matrices) {
            let layouts = |rows: usize, columns: usize| [[columns, 1], [1, rows], [2 * columns, 2], [0, 1], [1, 0]];
            for strides @ [a, b] in layouts(m, k).into_iter().flat_map(|a| layouts(k, n).map(|b| [a, b])) {
                let sums = product(&values, sizes, strides, 1);
                assert!(sums == product(&values, sizes, strides, 8), "{sizes:?} {strides:?}");
                for at in (0..m * n).rev().step_by(m * n / 100 + 1) {
                    let factor =
                        |[down, across]: [usize; 2], row, column| f64::from(values[row * down + column * across]);
                    let terms = (0..k).map(|term| factor(a, at / n, term) * factor(b, term, at % n));
                    let error = (f64::from(sums[at]) - terms.clone().sum::<f64>()).abs();
                    assert!(error <= 5e-6 * terms.map(f64::abs).sum::<f64>(), "{sizes:?} {strides:?}: {error}");
                }
            }
        }
    }
}
