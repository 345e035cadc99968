//! Matrix products by `gemm`, in blocks that are spread over the threads. How sums are cut depends on the sizes and
//! strides alone, so the results are the same for any number of threads.

use std::ops::{AddAssign, Mul};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use gpu_core::internal::{Product, RawTensor};
use gpu_core::{DType, Float, Result};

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
/// No sum overflows in units of this, 2⁶⁴.
const HEADROOM: f64 = (1u128 << 64) as f64;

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
pub unsafe fn multiply(dtype: DType, memory: &[Region], arguments: &[u64]) {
    let threads = HOST.compute_units as usize;
    // SAFETY: the caller's conditions are the same.
    unsafe {
        match dtype {
            DType::F64 => Block::<f64>::whole(memory, arguments).multiply_in_range(threads),
            _ => Block::<f32>::whole(memory, arguments).multiply_in_range(threads),
        }
    }
}

#[derive(Clone, Copy)]
struct Matrices<T> {
    first: *mut T,
    /// Between matrices, rows and columns.
    strides: [usize; 3],
}

// SAFETY: threads only read the operands, and write separate blocks of the result.
unsafe impl<T> Sync for Matrices<T> {}
// SAFETY: as above.
unsafe impl<T> Send for Matrices<T> {}

impl<T> Matrices<T> {
    fn skip(self, matrix: usize, row: usize, column: usize) -> Self {
        let [between, down, across] = self.strides;
        Self { first: self.first.wrapping_add(matrix * between + row * down + column * across), ..self }
    }
}

/// `out = a * b`, for `[batch, m, k]` by `[batch, k, n]`. Its unsafe methods need operands that can be read, and a
/// result that can be written and overlaps nothing that is in use.
#[derive(Clone, Copy)]
struct Block<T> {
    a: Matrices<T>,
    b: Matrices<T>,
    out: Matrices<T>,
    batch: usize,
    m: usize,
    k: usize,
    n: usize,
}

/// The sums of the later half of a block's terms.
struct LaterSums<T> {
    sums: Vec<T>,
    block: Block<T>,
}

impl<T: Float + AddAssign> LaterSums<T> {
    /// # Safety
    /// Both halves have been multiplied.
    unsafe fn add(self) {
        let Block { out, n, .. } = self.block;
        for (row, sums) in self.sums.chunks(n).enumerate() {
            // SAFETY: the place is in the result, which the first half has filled.
            sums.iter().enumerate().for_each(|(column, &sum)| unsafe { *out.skip(0, row, column).first += sum });
        }
    }
}

impl<T: Float + AddAssign + Mul<Output = T>> Block<T> {
    fn whole(memory: &[Region], arguments: &[u64]) -> Self {
        let fours = |number: usize| std::array::from_fn(|place| arguments[4 * number + place] as usize);
        let [batch, m, k, n] = fours(0);
        let [a, b, out] = [0, 1, 2].map(|number| {
            let [offset, strides @ ..] = fours(number + 1);
            Matrices { first: memory[number].start().cast::<T>().wrapping_add(offset), strides }
        });
        Self { a, b, out, batch, m, k, n }
    }

    fn is_vector(&self) -> bool {
        self.m == 1 || self.n == 1
    }

    /// The most terms of a sum that is not halved, and the most that `gemm` is given at once. With a vector it takes
    /// dot products in many lanes, or else adds each term straight to the result.
    fn term_limits(&self) -> (usize, usize) {
        match self.is_vector() {
            true if self.a.strides[2] == 1 && self.b.strides[1] == 1 => (MOST_TERMS, MOST_TERMS),
            true => (SPAN, SPAN),
            false => (MOST_TERMS, SPAN),
        }
    }

    fn halves_of_result(self) -> Option<[Self; 2]> {
        let Self { a, b, out, batch, m, n, .. } = self;
        if batch > 1 {
            let [a, b, out] = [a, b, out].map(|matrices| matrices.skip(batch / 2, 0, 0));
            Some([Self { batch: batch / 2, ..self }, Self { a, b, out, batch: batch - batch / 2, ..self }])
        } else if m.max(n) <= SHORT_SIDE || m.max(n) / 2 * m.min(n) <= SMALL_RESULT {
            None
        } else if m >= n {
            let [a, out] = [a, out].map(|matrices| matrices.skip(0, m / 2, 0));
            Some([Self { m: m / 2, ..self }, Self { a, out, m: m - m / 2, ..self }])
        } else {
            let [b, out] = [b, out].map(|matrices| matrices.skip(0, 0, n / 2));
            Some([Self { n: n / 2, ..self }, Self { b, out, n: n - n / 2, ..self }])
        }
    }

    /// For one matrix whose sums are too long.
    fn halves_of_terms(self) -> Option<([Self; 2], LaterSums<T>)> {
        let Self { a, b, batch, m, k, n, .. } = self;
        (batch == 1 && k > self.term_limits().0).then(|| {
            let mut sums = vec![T::from_f64(0.0); m * n];
            let out = Matrices { first: sums.as_mut_ptr(), strides: [0, n, 1] };
            let later = Self { a: a.skip(0, 0, k / 2), b: b.skip(0, k / 2, 0), out, k: k - k / 2, ..self };
            ([Self { k: k / 2, ..self }, later], LaterSums { sums, block: self })
        })
    }

    /// Into about `shares` blocks. The later sums are to be added in their order.
    fn cut(self, shares: usize, blocks: &mut Vec<Self>, later_sums: &mut Vec<LaterSums<T>>) {
        if shares == 1 {
            return blocks.push(self);
        }
        let by_result = || self.halves_of_result().map(|halves| (halves, None));
        let by_terms = || self.halves_of_terms().map(|(halves, later)| (halves, Some(later)));
        // Where a vector's terms are whole lines of the matrix, their halves are read in order.
        let terms_first = self.term_limits().0 == SPAN;
        let cut = if terms_first { by_terms().or_else(by_result) } else { by_result().or_else(by_terms) };
        let Some((halves, later)) = cut else { return blocks.push(self) };
        halves.into_iter().for_each(|half| half.cut(shares.div_ceil(2), blocks, later_sums));
        later_sums.extend(later);
    }

    /// Sums that are not finite may have overflowed on the way, and are taken from a second product, of scaled factors.
    /// The result is contiguous.
    unsafe fn multiply_in_range(self, threads: usize) {
        // SAFETY: the caller's conditions are the same.
        if unsafe { self.multiply_on(threads) } {
            return;
        }
        let Self { m, k, n, .. } = self;
        for matrix in 0..self.batch {
            let [a, b, out] = [self.a, self.b, self.out].map(|matrices| matrices.skip(matrix, 0, 0));
            let (smaller, rows, columns) = if m <= n { (a, m, k) } else { (b, k, n) };
            // SAFETY: the place is in the operand.
            let element = |at: usize| unsafe { *smaller.skip(0, at / columns, at % columns).first };
            let mut copy: Vec<T> = (0..rows * columns).map(|at| element(at) * T::from_f64(HEADROOM.recip())).collect();
            let mut scaled = vec![T::from_f64(0.0); m * n];
            let [copied, into] = [(&mut copy, columns), (&mut scaled, n)]
                .map(|(values, pitch)| Matrices { first: values.as_mut_ptr(), strides: [0, pitch, 1] });
            let (a, b) = if m <= n { (copied, b) } else { (a, copied) };
            // SAFETY: the two vectors have the sizes of what they stand for, and the matrix of the result is filled.
            let sums = unsafe {
                Self { a, b, out: into, batch: 1, ..self }.multiply_on(threads);
                std::slice::from_raw_parts_mut(out.first, m * n)
            };
            // Scaling may take an infinity's other factor to 0, so a NaN is no better than the first sum.
            for (sum, scaled) in sums.iter_mut().zip(scaled) {
                if !sum.to_f64().is_finite() && !scaled.to_f64().is_nan() {
                    *sum = scaled * T::from_f64(HEADROOM);
                }
            }
        }
    }

    /// Of a result that is filled, and whose rows are contiguous.
    unsafe fn is_finite(self) -> bool {
        let (zero, mut lanes) = (T::from_f64(0.0), [T::from_f64(0.0); 16]);
        let (rows, length) = if self.out.strides[1] == self.n { (1, self.m * self.n) } else { (self.m, self.n) };
        for at in 0..self.batch * rows {
            // SAFETY: the row is in the result.
            let row = unsafe { std::slice::from_raw_parts(self.out.skip(at / rows, at % rows, 0).first, length) };
            let (runs, rest) = row.as_chunks::<16>();
            let mut add = |run: &[T]| lanes.iter_mut().zip(run).for_each(|(lane, &sum)| *lane += sum * zero);
            runs.iter().for_each(|run| add(run));
            add(rest);
        }
        lanes.iter().all(|lane| lane.to_f64() == 0.0)
    }

    /// Tells whether all the sums are finite. As in a [launch](crate::launch), the caller takes blocks itself, and never
    /// waits inside rayon.
    unsafe fn multiply_on(self, threads: usize) -> bool {
        let cost = if self.is_vector() { VECTOR_COST } else { 1 };
        let work = [self.batch, self.m, self.k, self.n].into_iter().fold(cost, usize::saturating_mul);
        if threads == 1 || work < WORTH_SHARING {
            // SAFETY: the caller's conditions are the same.
            return unsafe {
                self.multiply();
                self.is_finite()
            };
        }
        let (mut blocks, mut later_sums) = (Vec::new(), Vec::new());
        self.cut(BLOCKS_PER_THREAD * threads, &mut blocks, &mut later_sums);
        let (count, shared) = (blocks.len(), Arc::new((blocks, AtomicUsize::new(0))));
        let (done, finished) = mpsc::channel();
        let take_blocks = move || {
            while let Some(block) = shared.0.get(shared.1.fetch_add(1, Relaxed)) {
                // SAFETY: each block is taken once and writes elements of its own, and the caller waits for them all.
                _ = done.send(unsafe {
                    block.multiply();
                    block.is_finite()
                });
            }
        };
        (1..count.min(threads)).for_each(|_| rayon::spawn(take_blocks.clone()));
        take_blocks();
        let (finite_blocks, is_whole) = (finished.iter().take(count).filter(|&is| is).count(), later_sums.is_empty());
        // SAFETY: every block has been multiplied, and a half's own later sums come before those of its whole.
        unsafe {
            later_sums.into_iter().for_each(|later| later.add());
            if is_whole { finite_blocks == count } else { self.is_finite() }
        }
    }

    unsafe fn multiply(self) {
        let Self { a, b, out, batch, m, k, n } = self;
        let (most_terms, span) = self.term_limits();
        // SAFETY: the halves lie within this block, and `gemm` reads the result only after it was written.
        unsafe {
            // Half of a long sum waits in a temporary as large as the block.
            let is_large = batch > 1 || k > most_terms && !self.is_vector();
            if is_large && let Some(halves) = self.halves_of_result() {
                halves.into_iter().for_each(|half| half.multiply());
            } else if let Some((halves, later)) = self.halves_of_terms() {
                halves.into_iter().for_each(|half| half.multiply());
                later.add();
            } else {
                let [[_, a0, a1], [_, b0, b1], [_, c0, c1]] = [a, b, out].map(|it| it.strides.map(usize::cast_signed));
                let (c, one, alone) = (out.first, T::from_f64(1.0), gemm::Parallelism::None);
                for start in (0..k).step_by(span) {
                    let (a, b) = (a.skip(0, 0, start).first, b.skip(0, start, 0).first);
                    let (k, adds) = (span.min(k - start), start > 0);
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
    fn product(values: &[f32], [m, k, n]: [usize; 3], strides: [[usize; 2]; 2], threads: usize) -> Vec<f32> {
        let mut sums = vec![f32::NAN; m * n];
        let [a, b] =
            strides.map(|[down, across]| Matrices { first: values.as_ptr().cast_mut(), strides: [0, down, across] });
        let out = Matrices { first: sums.as_mut_ptr(), strides: [0, n, 1] };
        assert!(values.len() >= 2 * k * m.max(n));
        // SAFETY: no stride here more than doubles an operand, which is only read.
        unsafe { Block { a, b, out, batch: 1, m, k, n }.multiply_on(threads) };
        sums
    }

    #[test]
    fn every_layout_is_right_and_has_the_same_bits_on_any_threads() {
        let values: Vec<_> = (0..2_200_000).map(|at| (f64::from(at) * 0.7).sin() as f32).collect();
        let vectors = [[1, 700, 531], [1027, 700, 1], [1, 9000, 41], [41, 9000, 1], [1, 250, 1100]];
        let matrices = [[257, 4100, 2], [2, 2100, 513], [1100, 2, 1000], [270, 257, 70], [13, 20_000, 17]];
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
