//! Taking a large table a band of columns at a time, so that the band stays in cache while indices jump among its rows.

use gpu_core::Result;
use gpu_core::internal::{RawTensor, knob};

/// Narrower bands would waste much of each sector that they read.
const FEWEST_COLUMNS: usize = 8;

/// The bytes that a cache keeps or drops together.
pub(super) const CACHE_LINE: usize = 128;

/// Some neighbouring positions of the last dim.
#[derive(Clone, Copy)]
pub(super) struct Band(usize, usize);

impl Band {
    pub fn of(self, x: &RawTensor) -> Result<RawTensor> {
        x.slice(-1, self.0, self.1, 1)
    }
}

/// The bands of a table that `index` addresses along `dim`, if there should be several. Each element takes so many
/// bytes of the cache, and a band has at least `least_bytes` of a row.
pub(super) fn bands(
    table: &RawTensor,
    (index, dim): (&RawTensor, usize),
    element_bytes: usize,
    least_bytes: usize,
) -> Option<impl Iterator<Item = Band> + use<>> {
    let (last, cache) = (table.rank() - 1, table.runtime().info().cache_bytes() as usize);
    let (columns, column_bytes) = (table.shape()[last], table.shape()[dim].max(1) * element_bytes);
    let step = FEWEST_COLUMNS.max(least_bytes / element_bytes);
    // The indices and the values pass through the cache too.
    let width = knob("index_band").unwrap_or((cache / 4 / column_bytes / step).max(1) * step);
    let pays =
        2 * index.len() >= table.len() && width * column_bytes <= cache / 2 && columns * column_bytes > cache / 2;
    let can = dim != last && index.strides()[last] != 0 && width < columns;
    (can && (pays || knob("index_band").is_some()))
        .then(|| (0..columns).step_by(width).map(move |first| Band(first, columns.min(first + width))))
}
