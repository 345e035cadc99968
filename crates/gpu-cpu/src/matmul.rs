//! Matrix products by `matrixmultiply`, in blocks that are spread over the threads. How sums are cut depends on the
//! sizes alone, so the results are the same for any number of threads.

use std::ops::AddAssign;
use std::sync::{LazyLock, mpsc};

use gpu_core::internal::Product;
use gpu_core::{DType, Error, ErrorKind, Result};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};

use crate::HOST;
use crate::access::Region;
use crate::driver::Task;

/// A block with no more rows and columns is not cut: its operands would be packed too often.
const SHORT_SIDE: usize = 256;
/// Blocks for each of several threads, so that they finish at about the same time.
const BLOCKS_PER_THREAD: usize = 2;
/// Sums of more terms are added in halves, which also gives a small result work for every thread.
const MOST_TERMS: usize = 4096;
/// A batch of fewer multiplications is done before another thread could wake.
const WORTH_SHARING: usize = 1 << 20;

/// Threads that run none of the user's tasks. In the user's pool, a thread that waits for its blocks could pick up a
/// task that needs the device, which it holds; or all the threads could be waiting for the device.
static WORKERS: LazyLock<Result<ThreadPool, ThreadPoolBuildError>> = LazyLock::new(|| {
    let builder = ThreadPoolBuilder::new().thread_name(|number| format!("gpu-cpu matmul {number}"));
    builder.num_threads(HOST.compute_units as usize).build()
});

/// `sgemm` or `dgemm`.
type Gemm<T> =
    unsafe fn(usize, usize, usize, T, *const T, isize, isize, *const T, isize, isize, T, *mut T, isize, isize);

/// Launches [`multiply`], on copies in `f32` where the operands have 16 bits.
///
/// # Safety
/// The product is valid.
pub unsafe fn queue(product: &Product<'_>) -> Result<()> {
    let dtype = if product.a.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let (a, b, out) = (product.a.to_dtype(dtype)?, product.b.to_dtype(dtype)?, product.out);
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
            DType::F64 => multiply_as(sizes, tensors, matrixmultiply::dgemm),
            _ => multiply_as(sizes, tensors, matrixmultiply::sgemm),
        }
    }
}

/// A tensor's memory, with its offset and its three strides.
type Batch = (Region, [usize; 4]);

unsafe fn multiply_as<T: Copy + From<u8> + AddAssign + 'static>(
    [batch, m, k, n]: [usize; 4],
    tensors: [Batch; 3],
    gemm: Gemm<T>,
) -> Result<()> {
    let threads = HOST.compute_units as usize;
    let shares = if threads == 1 { 1 } else { (BLOCKS_PER_THREAD * threads).div_ceil(batch) };
    let multiply_one = move |number| {
        let [a, b, out] = tensors.map(|tensor| Matrix::of(tensor, number));
        // SAFETY: each matrix has these sizes, and each `out` is apart from all else.
        unsafe { Block { gemm, a, b, out, m, k, n, shares }.multiply() };
    };
    let is_one_block = m.max(n) <= SHORT_SIDE && k <= MOST_TERMS;
    if is_one_block && (batch == 1 || batch.saturating_mul(m * k * n) < WORTH_SHARING) {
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
    gemm: Gemm<T>,
    a: Matrix<T>,
    b: Matrix<T>,
    out: Matrix<T>,
    m: usize,
    k: usize,
    n: usize,
    /// About how many blocks to cut the result into.
    shares: usize,
}

impl<T: Copy + From<u8> + AddAssign> Block<T> {
    /// # Safety
    /// The operands can be read and the result written, and it overlaps nothing that is in use.
    unsafe fn multiply(&self) {
        let Self { gemm, a, b, out, m, k, n, shares } = *self;
        // Half of a long sum waits in a temporary as large as the block.
        let cuts = shares > 1 || k > MOST_TERMS;
        let half = Self { shares: shares.div_ceil(2), ..*self };
        // SAFETY: the halves lie within this block, and write different elements.
        let both = |first: Self, second: Self| unsafe { rayon::join(|| first.multiply(), || second.multiply()) };
        if cuts && m > SHORT_SIDE && m >= n {
            let rest = Self { a: a.skip(m / 2, 0), out: out.skip(m / 2, 0), m: m - m / 2, ..half };
            both(Self { m: m / 2, ..half }, rest);
        } else if cuts && n > SHORT_SIDE {
            let rest = Self { b: b.skip(0, n / 2), out: out.skip(0, n / 2), n: n - n / 2, ..half };
            both(Self { n: n / 2, ..half }, rest);
        } else if k > MOST_TERMS {
            let mut later = vec![T::from(0); m * n];
            let apart = Matrix { first: later.as_mut_ptr(), strides: [n, 1] };
            let rest = Self { a: a.skip(0, k / 2), b: b.skip(k / 2, 0), out: apart, k: k - k / 2, ..*self };
            both(Self { k: k / 2, ..*self }, rest);
            // SAFETY: the place is in the result, which the first half has filled.
            later.into_iter().enumerate().for_each(|(at, sum)| unsafe { *out.skip(at / n, at % n).first += sum });
        } else {
            let [[a0, a1], [b0, b1], [c0, c1]] = [a, b, out].map(|matrix| matrix.strides.map(usize::cast_signed));
            // SAFETY: the caller's conditions are the same, and with a factor of 0 the result is not read.
            unsafe { gemm(m, k, n, 1.into(), a.first, a0, a1, b.first, b0, b1, 0.into(), out.first, c0, c1) };
        }
    }
}
