//! A cudarc program calls cuBLAS on this library's tensors, and uses its own memory as one. Nothing is copied, and
//! since all the work is on one stream, nothing waits until the result is read.

use std::error::Error;

use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{self, CudaBlas};
use cudarc::driver::{CudaContext, DevicePtr};
use gpu_core::{Backend, Tensor};
use gpu_cuda::{Cuda, Handles};

const M: usize = 96;
const K: usize = 80;
const N: usize = 64;

fn main() -> Result<(), Box<dyn Error>> {
    // cudarc panics where a library is missing.
    if let Err(reason) = Cuda::devices() {
        println!("skipped: {reason}");
        return Ok(());
    }
    // SAFETY: cuBLAS may be loaded from any thread.
    if !unsafe { cublas::sys::is_culib_present() } {
        println!("skipped: the cuBLAS library could not be loaded");
        return Ok(());
    }

    let stream = CudaContext::new(0)?.new_stream()?;
    let blas = CudaBlas::new(stream.clone())?;
    // SAFETY: the stream is dropped after the device and its tensors.
    let device = unsafe { Cuda::open_with(Handles::new(0, stream.cu_stream().cast())) }?;

    let small_integers = |count: usize| (0..count).map(|i| (i % 7) as f32 - 3.0).collect::<Vec<_>>();
    let (a_host, b_host) = (small_integers(M * K), small_integers(K * N));

    // `a` is cudarc's memory, which the tensor takes over. `b` comes out of one of our kernels.
    let slice = stream.clone_htod(&a_host)?;
    let address = slice.device_ptr(&stream).0;
    // SAFETY: the slice holds M * K floats, and was filled on the device's stream.
    let a: Tensor<Cuda, f32> = unsafe { Cuda::borrow(&device, address, &[M, K], None, slice) }?;
    let b = (&Tensor::from_slice(&device, &[K, N], &b_host)? * 2.0)?;
    let product = Tensor::<Cuda, f32>::zeros(&device, &[M, N])?;

    // cuBLAS is column-major, so it computes the product's transpose, from the operands swapped.
    let [a_data, b_data, out] = [Cuda::lend(&a)?, Cuda::lend(&b)?, Cuda::lend(&product)?].map(|at| at as *mut f32);
    let ([m, k, n], plain) = ([M, K, N].map(|size| size as i32), CUBLAS_OP_N);
    // SAFETY: the three tensors are contiguous and have these sizes.
    unsafe { cublas::result::sgemm(*blas.handle(), plain, plain, n, m, k, &1.0, b_data, n, a_data, k, &0.0, out, n) }?;
    let result = (&product + 1.0)?.to_vec()?;

    for (at, &got) in result.iter().enumerate() {
        let sum: f32 = (0..K).map(|i| a_host[at / N * K + i] * 2.0 * b_host[i * N + at % N]).sum();
        assert_eq!(got, sum + 1.0, "element {at}");
    }
    println!("cuBLAS multiplied [{M}, {K}] by [{K}, {N}] on {}, and the result is right", device.info().name);
    Ok(())
}
