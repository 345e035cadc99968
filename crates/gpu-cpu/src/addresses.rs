//! Sharing the host's memory with other libraries.

use std::any::Any;
use std::ptr;
use std::sync::Arc;

use gpu_core::Result;
use gpu_core::internal::{AddressSpace, Addressed, Placement, RawTensor, Runtime};

use crate::allocation::Allocation;

pub struct HostAddresses;

impl Addressed for HostAddresses {
    fn space(&self) -> AddressSpace {
        AddressSpace::Host
    }

    fn lend(&self, tensor: &RawTensor) -> Result<u64> {
        let start = tensor.memory::<Allocation>().start().expose_provenance();
        Ok((start + tensor.byte_offset()) as u64)
    }

    unsafe fn borrow(
        &self,
        runtime: &Arc<Runtime>,
        address: u64,
        placement: Placement,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Result<RawTensor> {
        let memory = Allocation::borrowed(ptr::with_exposed_provenance_mut(address as usize & !15));
        // SAFETY: the caller's conditions are the same.
        unsafe { RawTensor::borrowed(runtime, memory, placement, owner) }
    }

    fn wait_for_others(&self) -> Result<()> {
        Ok(())
    }
}
