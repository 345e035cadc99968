//! Allocations whose size a file decides. They fail with an error where `Vec` would abort.

use bytemuck::Zeroable;
use gpu_core::{Error, ErrorKind, Result};

pub(crate) fn zeroed<T: Zeroable>(count: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(count).map_err(|()| no_room::<T>(count))
}

pub(crate) fn with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(count).map_err(|_| no_room::<T>(count))?;
    Ok(items)
}

/// Makes room for `more` items. Growing by half keeps a list and its copy within three times what it holds.
pub(crate) fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    if items.capacity() - items.len() >= more {
        return Ok(());
    }
    let more = more.max(items.len() / 2).max(16);
    items.try_reserve_exact(more).map_err(|_| no_room::<T>(items.len().saturating_add(more)))
}

pub(crate) fn push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    reserve(items, 1)?;
    items.push(item);
    Ok(())
}

pub(crate) fn collect<T>(source: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut items = with_capacity(source.len())?;
    items.extend(source);
    Ok(items)
}

fn no_room<T>(count: usize) -> Error {
    let bytes = count.saturating_mul(size_of::<T>());
    Error::new(ErrorKind::OutOfMemory, format!("the host has no room for {bytes} bytes"))
}
