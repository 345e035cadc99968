//! The kernel's parameters. A launch's arguments hold no address, since a recording moves its temporaries: they name
//! places in its buffers, and become addresses and tensor maps only when the driver is handed the launch.

use gpu_core::Result;

use super::schedule::SIZES;
use super::variant::LINE;
use super::warpgroup::MAPS;
use crate::context::Context;
use crate::status::fetch;
use crate::sys::{self, CUtensorMap, CUtensorMapDataType as Element};

/// Aligned matrices for the bulk copy engine, which moves boxes of 128 bytes by `box_lines`, swizzled. It reads zeros
/// past the edges and writes nothing there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Map {
    /// A position among the launch's buffers, and the bytes into it.
    pub buffer: u64,
    pub offset: u64,
    pub element_bytes: u64,
    /// Whether what is read is rounded to TF32.
    pub rounds: bool,
    pub box_lines: u64,
    /// Both from the innermost, which has no stride.
    pub sizes: [u64; 3],
    pub strides: [u64; 2],
}

impl Map {
    const WORDS: usize = 10;

    pub fn words(self) -> [u64; Self::WORDS] {
        let Self { buffer, offset, element_bytes, rounds, box_lines, sizes: [x, y, z], strides: [line, batch] } = self;
        [buffer, offset, element_bytes, rounds.into(), box_lines, x, y, z, line, batch]
    }

    fn from_words(words: [u64; Self::WORDS]) -> Self {
        let [buffer, offset, element_bytes, rounds, box_lines, x, y, z, line, batch] = words;
        Self { buffer, offset, element_bytes, rounds: rounds != 0, box_lines, sizes: [x, y, z], strides: [line, batch] }
    }

    fn encode(self, context: &Context, starts: &[u64]) -> Result<CUtensorMap> {
        let element = match (self.rounds, self.element_bytes) {
            (true, _) => Element::CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
            (_, 2) => Element::CU_TENSOR_MAP_DATA_TYPE_UINT16,
            _ => Element::CU_TENSOR_MAP_DATA_TYPE_UINT32,
        };
        let (box_sizes, steps) = ([LINE / self.element_bytes as u32, self.box_lines as u32, 1], [1; 3]);
        let _entered = context.enter()?;
        // SAFETY: each array has the length that a rank of 3 needs, and the driver writes the map.
        unsafe {
            fetch("describe a matrix to the copy engine", |map| {
                sys::cuTensorMapEncodeTiled(
                    map,
                    element,
                    3,
                    std::ptr::without_provenance_mut((starts[self.buffer as usize] + self.offset) as usize),
                    self.sizes.as_ptr(),
                    self.strides.as_ptr(),
                    box_sizes.as_ptr(),
                    steps.as_ptr(),
                    sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                    sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
                    sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                    sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
                )
            })
        }
    }
}

/// The tensor maps and the scalars of a launch whose buffers start at these addresses: those of the two operands, the
/// epilogue's inputs and the output.
pub(crate) fn parameters(context: &Context, starts: &[u64], arguments: &[u64]) -> Result<(Vec<CUtensorMap>, Vec<u64>)> {
    let (maps, scalars) = split(starts, arguments);
    Ok((maps.map(|map| map.encode(context, starts)).collect::<Result<_>>()?, scalars))
}

/// After the maps come the output's offset, the sizes, the inputs' offsets, and the rest of the epilogue's arguments.
fn split(starts: &[u64], arguments: &[u64]) -> (impl Iterator<Item = Map>, Vec<u64>) {
    let (maps, scalars) = arguments.split_at(MAPS.len() * Map::WORDS);
    let (output, mut scalars) = (starts.len() - 1, scalars.to_vec());
    scalars[0] += starts[output];
    scalars[1 + SIZES.len()..].iter_mut().zip(&starts[2..output]).for_each(|(offset, start)| *offset += start);
    (maps.as_chunks().0.iter().copied().map(Map::from_words), scalars)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_become_addresses_in_the_launchs_own_buffers() {
        let map = |buffer| Map {
            buffer,
            offset: 16,
            element_bytes: 4,
            rounds: buffer == 1,
            box_lines: 8,
            sizes: [5, 6, 7],
            strides: [32, 64],
        };
        let (maps, sizes) = ([0, 1, 3].map(map), [9; SIZES.len()]);
        let arguments = [maps.map(Map::words).as_flattened(), &[48], &sizes, &[4, 77]].concat();
        let (got, scalars) = split(&[1000, 2000, 3000, 4000], &arguments);
        assert!(got.eq(maps));
        assert_eq!(scalars, [&[4048], &sizes[..], &[3004, 77]].concat());
    }
}
