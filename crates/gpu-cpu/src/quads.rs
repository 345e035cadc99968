//! Between a block's vectors of four words as memory has them, and a vector for each of the four.

use fearless_simd::prelude::*;

use crate::vectors::Vector;

/// Gives vector `i` the word `i` of each quad.
#[inline(always)]
pub fn deinterleave_quads<S: Simd>([a, b, c, d]: [Vector<S>; 4]) -> [Vector<S>; 4] {
    #[cfg(target_arch = "x86_64")]
    if S::u32s::LEN == avx::LANES {
        // SAFETY: the vectors' type proves that the host has the instructions.
        return as_vectors(a.simd, unsafe { avx::deinterleave(as_words([a, b, c, d])) });
    }
    let (low, high) = (a.deinterleave(b), c.deinterleave(d));
    let (even, odd) = (low.0.deinterleave(high.0), low.1.deinterleave(high.1));
    [even.0, odd.0, even.1, odd.1]
}

/// The inverse of [`deinterleave_quads`].
#[inline(always)]
pub fn interleave_quads<S: Simd>([a, b, c, d]: [Vector<S>; 4]) -> [Vector<S>; 4] {
    #[cfg(target_arch = "x86_64")]
    if S::u32s::LEN == avx::LANES {
        // SAFETY: as above.
        return as_vectors(a.simd, unsafe { avx::interleave(as_words([a, b, c, d])) });
    }
    let (even, odd) = (a.interleave(c), b.interleave(d));
    let (low, high) = (even.0.interleave(odd.0), even.1.interleave(odd.1));
    [low.0, low.1, high.0, high.1]
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn as_words<S: Simd>([a, b, c, d]: [Vector<S>; 4]) -> avx::Words {
    [a.to_array(), b.to_array(), c.to_array(), d.to_array()]
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn as_vectors<S: Simd>(simd: S, [a, b, c, d]: avx::Words) -> [Vector<S>; 4] {
    [Vector::load_array(simd, a), Vector::load_array(simd, b), Vector::load_array(simd, c), Vector::load_array(simd, d)]
}

/// Moves between the halves of a register are slow, above all on AMD's cores. These take half as many as the portable forms.
#[cfg(target_arch = "x86_64")]
mod avx {
    use std::arch::x86_64::{
        __m256, _mm256_permute2f128_ps, _mm256_shuffle_ps, _mm256_unpackhi_ps, _mm256_unpacklo_ps,
    };

    use bytemuck::cast;

    use crate::mask::BLOCK;

    pub const LANES: usize = 8;

    pub type Words = [[u32; BLOCK]; 4];

    #[inline]
    #[target_feature(enable = "avx")]
    pub fn deinterleave(words: Words) -> Words {
        let [a, b, c, d, e, f, g, h]: [__m256; 8] = cast(words);
        let (low, high) = (transpose([exchange(a, c), exchange(b, d)]), transpose([exchange(e, g), exchange(f, h)]));
        cast([low[0], high[0], low[1], high[1], low[2], high[2], low[3], high[3]])
    }

    #[inline]
    #[target_feature(enable = "avx")]
    pub fn interleave(words: Words) -> Words {
        let [a, b, c, d, e, f, g, h]: [__m256; 8] = cast(words);
        let (low, high) = (transpose([[a, c], [e, g]]), transpose([[b, d], [f, h]]));
        let ([a, c], [b, d]) = (exchange(low[0], low[1]), exchange(low[2], low[3]));
        let ([e, g], [f, h]) = (exchange(high[0], high[1]), exchange(high[2], high[3]));
        cast([a, b, c, d, e, f, g, h])
    }

    /// The two low halves, and the two high ones.
    #[inline]
    #[target_feature(enable = "avx")]
    fn exchange(a: __m256, b: __m256) -> [__m256; 2] {
        [_mm256_permute2f128_ps::<0x20>(a, b), _mm256_permute2f128_ps::<0x31>(a, b)]
    }

    /// Of four rows, within each half.
    #[inline]
    #[target_feature(enable = "avx")]
    fn transpose([[a, b], [c, d]]: [[__m256; 2]; 2]) -> [__m256; 4] {
        let (low, high) = (
            [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)],
            [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)],
        );
        [
            _mm256_shuffle_ps::<0x44>(low[0], low[1]),
            _mm256_shuffle_ps::<0xee>(low[0], low[1]),
            _mm256_shuffle_ps::<0x44>(high[0], high[1]),
            _mm256_shuffle_ps::<0xee>(high[0], high[1]),
        ]
    }
}
