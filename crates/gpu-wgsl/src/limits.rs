//! The limits on a shader, which `docs/wgsl.md` states.

pub const SOURCE_BYTES: usize = 512 << 10;
/// Braces, parentheses and square brackets that are open at once.
pub const BRACKET_NESTING: usize = 64;
/// The operators and `else if`s that lead to one place, which naga follows by recursion.
pub const CHAIN_LENGTH: usize = 1024;
/// A constant or struct, with the constant arrays and the structs that it names written out.
pub const EXPANDED_TOKENS: usize = 1_000_000;
/// The same, added up over all the places that name a constant.
pub const COPIED_TOKENS: usize = 4_000_000;
pub const TYPE_NESTING: usize = 32;
/// Branches and loops around one statement on the device, once calls are inlined. The IR allows a few more.
pub const CONTROL_NESTING: usize = 90;
/// Blocks and calls around one statement, whether or not they remain on the device.
pub const BLOCK_NESTING: usize = 200;
/// Expressions and statements of an entry point, once calls are inlined.
pub const INLINED_SIZE: usize = 200_000;
/// The same, with each scalar of a vector, matrix, array or struct counted.
pub const SCALAR_STEPS: usize = 1_000_000;
/// Scalars in one value that is copied whole, and in a private or function variable.
pub const VALUE_SCALARS: u32 = 16_384;
