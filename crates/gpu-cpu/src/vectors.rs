//! The host's vector instructions. Code that uses them is compiled for each set, and a device picks one.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use fearless_simd::prelude::*;
use fearless_simd::{i32x16, mask32x16, u32x4, u32x16};

use crate::mask::BLOCK;

/// A block of 32-bit lanes, in as many registers as it takes.
pub type Vector<S> = u32x16<S>;

/// Evaluates `$body` with `$simd` as the proof that the host has `$level`'s instructions. It leaves out SSE4.2, which
/// few hosts stop at and which would take a quarter of the build.
#[cfg(target_arch = "x86_64")]
macro_rules! with_simd {
    ($level:expr, $simd:ident => $body:expr) => {
        if let Some($simd) = $level.as_avx512() {
            $body
        } else if let Some($simd) = $level.as_avx2() {
            $body
        } else {
            let $simd = $level.as_sse2().expect("x86-64 has SSE2");
            $body
        }
    };
}
#[cfg(not(target_arch = "x86_64"))]
macro_rules! with_simd {
    ($level:expr, $simd:ident => $body:expr) => {
        fearless_simd::dispatch!($level, $simd => $body)
    };
}
pub(crate) use with_simd;

/// The same with the instructions that every host of its kind has.
macro_rules! with_baseline {
    ($simd:ident => $body:expr) => {{
        let level = fearless_simd::Level::baseline();
        #[cfg(target_arch = "x86_64")]
        {
            let $simd = level.as_sse2().expect("x86-64 has SSE2");
            $body
        }
        #[cfg(not(target_arch = "x86_64"))]
        fearless_simd::dispatch!(level, $simd => $body)
    }};
}
pub(crate) use with_baseline;

/// An [`Operation`](crate::machine::Operation) in `$level`'s instructions, with all that its body inlines.
macro_rules! vectorised {
    ($level:expr, |$simd:ident, $machine:ident| $body:expr) => {
        crate::vectors::with_simd!($level, $simd => Box::new(move |$machine: &mut crate::machine::Machine<'_>| {
            fearless_simd::Simd::vectorize($simd, #[inline(always)] || $body)
        }) as crate::machine::Operation)
    };
}
pub(crate) use vectorised;

/// The host's best instructions among those whose vectors have at most so many bits, or else its narrowest.
#[cfg(feature = "simulate")]
pub fn level_within(bits: u32) -> fearless_simd::Level {
    let best = fearless_simd::Level::new();
    #[cfg(target_arch = "x86_64")]
    match (bits, best.as_avx2(), best.as_sse2()) {
        (256..512, Some(simd), _) => return simd.level(),
        (..256, _, Some(simd)) => return simd.level(),
        _ => {}
    }
    _ = bits;
    best
}

/// 0, 1, 2 and so on.
#[inline(always)]
pub fn lane_numbers<S: Simd>(simd: S) -> Vector<S> {
    Vector::load_array(simd, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15])
}

/// Whether [`pick`] is one instruction.
pub const fn permutes_blocks<S: Simd>() -> bool {
    S::u32s::LEN == BLOCK
}

/// For each lane, the word at its place, which is below [`BLOCK`].
#[inline(always)]
pub fn pick<S: Simd>(words: Vector<S>, places: Vector<S>) -> Vector<S> {
    words.swizzle_dyn((places * 0x0404_0404 + 0x0302_0100).to_bytes())
}

/// A bit for each `Bool` of a block.
#[inline(always)]
pub fn pack<S: Simd>(conditions: Vector<S>) -> u16 {
    mask32x16::from_vector(conditions.bitcast::<i32x16<S>>()).to_bitmask() as u16
}

/// Reads a block's worth of words as relaxed atomic loads would. Rust has no atomic vectors, but on x86 that is what
/// the instruction does.
///
/// # Safety
/// The words are valid, and whoever writes to them meanwhile does so atomically.
#[inline(always)]
pub unsafe fn read_shared<S: Simd>(simd: S, at: *mut u32) -> Vector<S> {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller's conditions are the same, and `simd` proves that the host has the instructions.
    unsafe {
        match S::u32s::LEN {
            16 => return Vector::load_array(simd, x86::read_512(at)),
            8 => return Vector::load_array(simd, x86::read_256(at)),
            _ => {}
        }
    }
    let mut words = [0; BLOCK];
    for (lane, word) in words.iter_mut().enumerate() {
        // SAFETY: the caller's conditions are the same.
        *word = unsafe { AtomicU32::from_ptr(at.add(lane)) }.load(Relaxed);
    }
    Vector::load_array(simd, words)
}

/// The counterpart of [`read_shared`].
///
/// # Safety
/// The words are valid, and whoever uses them meanwhile does so atomically.
#[inline(always)]
pub unsafe fn write_shared<S: Simd>(at: *mut u32, words: Vector<S>) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `read_shared`.
    unsafe {
        match S::u32s::LEN {
            16 => return x86::write_512(at, words.to_array()),
            8 => return x86::write_256(at, words.to_array()),
            _ => {}
        }
    }
    // SAFETY: the caller's conditions are the same.
    unsafe { write_each(at, words.to_array()) }
}

/// The same for four words.
///
/// # Safety
/// As for [`write_shared`].
#[inline(always)]
pub unsafe fn write_shared_quad<S: Simd>(at: *mut u32, words: u32x4<S>) {
    #[cfg(target_arch = "x86_64")]
    if S::u32s::LEN >= 8 {
        // SAFETY: as in `read_shared`.
        return unsafe { x86::write_128(at, words.to_array()) };
    }
    // SAFETY: the caller's conditions are the same.
    unsafe { write_each(at, words.to_array()) }
}

#[inline(always)]
unsafe fn write_each<const N: usize>(at: *mut u32, words: [u32; N]) {
    for (lane, word) in words.into_iter().enumerate() {
        // SAFETY: the callers have that many words there.
        unsafe { AtomicU32::from_ptr(at.add(lane)) }.store(word, Relaxed);
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::{__m128i, __m256i, __m512i};
    use std::mem::transmute;

    macro_rules! moves {
        ($read:ident, $write:ident: $feature:literal, $class:ident, [$vector:ty; $count:literal]) => {
            #[inline]
            #[target_feature(enable = $feature)]
            pub unsafe fn $read(at: *mut u32) -> [u32; 16] {
                // SAFETY: the caller has 16 words there, and any bits are a vector or words.
                unsafe {
                    let mut vectors = transmute::<[u32; 16], [$vector; $count]>([0; 16]);
                    for (part, vector) in vectors.iter_mut().enumerate() {
                        let at = at.cast::<$vector>().add(part);
                        asm!("vmovups {}, [{}]", out($class) *vector, in(reg) at, options(nostack, preserves_flags, readonly));
                    }
                    transmute::<[$vector; $count], [u32; 16]>(vectors)
                }
            }

            #[inline]
            #[target_feature(enable = $feature)]
            pub unsafe fn $write(at: *mut u32, words: [u32; 16]) {
                // SAFETY: as for reading.
                unsafe {
                    for (part, vector) in transmute::<[u32; 16], [$vector; $count]>(words).into_iter().enumerate() {
                        let at = at.cast::<$vector>().add(part);
                        asm!("vmovups [{}], {}", in(reg) at, in($class) vector, options(nostack, preserves_flags));
                    }
                }
            }
        };
    }
    moves!(read_512, write_512: "avx512f", zmm_reg, [__m512i; 1]);
    moves!(read_256, write_256: "avx", ymm_reg, [__m256i; 2]);

    #[inline]
    #[target_feature(enable = "avx")]
    pub unsafe fn write_128(at: *mut u32, words: [u32; 4]) {
        // SAFETY: the caller has 4 words there, and any bits are a vector.
        unsafe {
            let vector = transmute::<[u32; 4], __m128i>(words);
            asm!("vmovups [{}], {}", in(reg) at, in(xmm_reg) vector, options(nostack, preserves_flags));
        }
    }
}
