//! Launching a program that a driver wrote itself, and not from the IR.

use std::any::TypeId;
use std::hash::Hash;

use gpu_ir::internal::KeyWriter;

use crate::Result;
use crate::raw::RawTensor;
use crate::runtime::{BoundBlock, Call, Role, Runtime};
use crate::span::span;

impl Runtime {
    /// Hands the driver's `launch` a program of its own, which is compiled on the first use of its key. Going through
    /// here lets a recording repeat the launch, and keep its memory. The tensors' whole buffers are bound, in order,
    /// and the program writes only the last.
    ///
    /// # Safety
    /// `P` is the driver's `Program`, and the rest is as [`Driver::launch`](crate::backend::Driver::launch) needs it.
    /// The tensors are on this device, and are all that the program touches. It finds them by their bindings alone,
    /// with no address among the arguments, since a recording moves its temporaries.
    pub unsafe fn launch_own<K: Hash + 'static, P: Send + Sync + 'static>(
        &self,
        key: &K,
        compile: impl Fn() -> Result<P>,
        groups: u32,
        tensors: &[&RawTensor],
        arguments: &[u64],
    ) -> Result<()> {
        let mut bytes = Vec::new();
        (TypeId::of::<K>(), key).hash(&mut KeyWriter(&mut bytes));
        let program = self.cached_program(&bytes, || {
            span!(DEBUG, "compile", kernel = std::any::type_name::<K>());
            Ok(Box::new(self.with_room(compile)?))
        })?;
        let role = |count: usize| if count == tensors.len() { Role::Update } else { Role::Read };
        let buffers: Vec<_> = (1..).zip(tensors).map(|(count, tensor)| BoundBlock::of(tensor, role(count))).collect();
        // SAFETY: the caller's conditions are the same.
        unsafe { self.launch(Call { program: &program, groups, buffers: &buffers, arguments, check: None }) }
    }
}
