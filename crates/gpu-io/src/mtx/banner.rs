//! A Matrix Market file's first line, which says how to read the rest.

use gpu_core::{Result, refuse, require};

use super::words::Words;
use crate::file::quoted;
use crate::stored::unsupported_type;

pub(super) const EXAMPLE: &str = "a banner like \"%%MatrixMarket matrix coordinate real general\"";

pub(super) struct Banner {
    pub(super) layout: Layout,
    pub(super) field: Field,
    pub(super) symmetry: Symmetry,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    Coordinate,
    Array,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    Real,
    Integer,
    Pattern,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Symmetry {
    General,
    Symmetric,
    Skew,
}

impl Banner {
    pub(super) fn starts(line: &[u8]) -> bool {
        // Some collections publish their files with a single percent sign.
        let tag = Words::WITH_COMMAS.of(line).next().unwrap_or_default();
        tag.trim_start_matches('%').eq_ignore_ascii_case("matrixmarket")
    }

    pub(super) fn parse(line: &[u8]) -> Result<Self> {
        let [_, object, layout, field, symmetry] =
            Words::WITH_COMMAS.exactly(line, EXAMPLE)?.map(str::to_ascii_lowercase);
        require!(object == "matrix", "the object is {}, not matrix", quoted(object));
        let layout = match layout.as_str() {
            "coordinate" => Layout::Coordinate,
            "array" => Layout::Array,
            other => refuse!("the format is {}, not coordinate or array", quoted(other)),
        };
        let field = match field.as_str() {
            "real" | "double" => Field::Real,
            "integer" | "unsigned-integer" => Field::Integer,
            "pattern" if layout == Layout::Array => refuse!("an array cannot be a pattern"),
            "pattern" => Field::Pattern,
            "complex" => return Err(unsupported_type("complex")),
            other => refuse!("the field is {}, not real, integer or pattern", quoted(other)),
        };
        let symmetry = match symmetry.as_str() {
            "general" => Symmetry::General,
            "symmetric" | "hermitian" => Symmetry::Symmetric,
            "skew-symmetric" => Symmetry::Skew,
            other => refuse!("the symmetry is {}, not general, symmetric or skew-symmetric", quoted(other)),
        };
        Ok(Self { layout, field, symmetry })
    }
}

impl Symmetry {
    /// The first row that an array lists of a column.
    pub(super) fn first_row(self, col: u32) -> u32 {
        match self {
            Self::General => 0,
            Self::Symmetric => col,
            Self::Skew => col + 1,
        }
    }
}
