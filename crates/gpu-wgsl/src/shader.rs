//! A parsed shader, and the programs made from it.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use gpu_core::internal::{RawTensor, lock};
use gpu_core::{AnyTensor, Backend, Device, Result, refuse};
use naga::{Handle, Module, Override, ShaderStage};

use crate::Dispatch;
use crate::layout::Layouts;
use crate::program::{Program, Variant, is_writable, takes_tensor, takes_values};
use crate::source::{Mistake, Source};
use crate::values::{fields, list};

/// Each holds a copy of the module, and an override that keeps changing would make ever more.
const KEPT_PROGRAMS: usize = 64;

/// A WGSL module with compute entry points, for any device.
///
/// Each entry point is compiled on first use, once for each device and choice of overrides, so keep the shader for as
/// long as it is used.
///
/// ```
/// # use gpu_core::{Device, Tensor};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let shader = gpu_wgsl::Shader::new(
///     "struct Step { seconds: f32, gravity: vec2f }
///      @group(0) @binding(0) var<uniform> step: Step;
///      @group(0) @binding(1) var<storage, read_write> velocities: array<vec2f>;
///
///      @compute @workgroup_size(64)
///      fn fall(@builtin(global_invocation_id) id: vec3u) {
///          velocities[id.x] += step.gravity * step.seconds;
///      }",
/// )?;
/// let velocities = Tensor::from_slice(&device, &[2, 2], &[1.0f32, 0.0, 2.0, 8.0])?;
/// shader.dispatch(&device, [1, 1, 1]).bind("velocities", &velocities).set("seconds", 0.5).set("gravity", "0,-10").run()?;
/// assert_eq!(velocities.to_vec()?, [1.0, -5.0, 2.0, 3.0]);
/// # Ok::<(), gpu_core::Error>(())
/// ```
pub struct Shader {
    source: Source,
    pub(crate) module: Module,
    /// If so, a mistake is looked for again in the whole, where it has a place.
    is_in_pieces: bool,
    /// All that can be set: the overrides, and the fields of the variables that take values.
    pub(crate) settable: Vec<String>,
    id: u64,
    /// The one that was used last comes last.
    programs: Mutex<Vec<Arc<Program>>>,
}

impl Shader {
    /// Parses and validates a module.
    ///
    /// # Errors
    /// [`Compile`](gpu_core::ErrorKind::Compile), with a message that starts with the mistake's line and column.
    pub fn new(source: &str) -> Result<Self> {
        Self::from_source(Source::new("", source, "")?)
    }

    pub(crate) fn from_source(source: Source) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let read = |module: Module| settable(&module).map(|settable| (module, settable));
        let ((module, settable), is_in_pieces) =
            source.compile(|| match source.parse_in_pieces().and_then(|module| read(module).ok()) {
                Some(pieces) => Ok((pieces, true)),
                None => Ok((read(source.parse()?)?, false)),
            })?;
        Ok(Self {
            source,
            module,
            is_in_pieces,
            settable,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            programs: Mutex::default(),
        })
    }

    /// The names of the compute entry points.
    pub fn entry_points(&self) -> impl Iterator<Item = &str> {
        let entries = self.module.entry_points.iter();
        entries.filter(|entry| entry.stage == ShaderStage::Compute).map(|entry| entry.name.as_str())
    }

    /// The names of the `read_write` buffers.
    pub fn writable_buffers(&self) -> impl Iterator<Item = &str> {
        let variables = self.module.global_variables.iter().filter(|(_, variable)| is_writable(variable));
        variables.filter_map(|(_, variable)| variable.name.as_deref())
    }

    /// The type of a buffer's scalars, if they all have the same.
    #[doc(hidden)]
    pub fn scalar_type(&self, name: &str) -> Result<Option<gpu_core::DType>> {
        let layouts = self.source.compile(|| Layouts::new(&self.module))?;
        let layout = self.buffers().find(|&(known, _)| known == name).and_then(|(_, ty)| layouts.get(ty));
        Ok(layout.filter(|layout| layout.kinds.len() == 1).map(|layout| layout.dtype()))
    }

    /// Zeros for a buffer, of a type that it takes. `count` is the length of its runtime-sized array, if it has one,
    /// and the tensor has a row for each element unless they are scalars or other members come before them.
    #[doc(hidden)]
    pub fn zeros<B: Backend>(&self, device: &Device<B>, name: &str, count: Option<usize>) -> Result<AnyTensor<B>> {
        let layouts = self.source.compile(|| Layouts::new(&self.module))?;
        let Some(layout) = self.buffers().find(|&(known, _)| known == name).and_then(|(_, ty)| layouts.get(ty)) else {
            refuse!("there is no buffer `{name}`; the shader has {}", list(self.buffers().map(|(name, _)| name)))
        };
        let dtype = layout.dtype();
        let (fixed, stride) = (layout.bytes as usize / dtype.size(), layout.runtime_stride());
        let shape = match (stride.map(|bytes| bytes as usize / dtype.size()), count) {
            (Some(row @ 2..), Some(count)) if fixed == 0 => vec![count, row],
            (Some(row), Some(count)) => vec![count.saturating_mul(row).saturating_add(fixed)],
            (None, None) => vec![fixed],
            (Some(_), None) => refuse!("`{name}` needs a count of elements, as in {name}=1024"),
            (None, Some(_)) => refuse!("`{name}` has a fixed size, and takes no count"),
        };
        RawTensor::zeros(device.runtime(), dtype, &shape).map(AnyTensor::from_raw)
    }

    /// The name and type of each variable that takes a tensor.
    pub(crate) fn buffers(&self) -> impl Iterator<Item = (&str, Handle<naga::Type>)> {
        let variables = self.module.global_variables.iter().filter(|(_, variable)| takes_tensor(variable));
        variables.filter_map(|(_, variable)| Some((variable.name.as_deref()?, variable.ty)))
    }

    /// Starts to describe a run over this many workgroups in x, y and z.
    pub fn dispatch<'a, B: Backend>(&'a self, device: &'a Device<B>, groups: [u32; 3]) -> Dispatch<'a, B> {
        Dispatch::new(self, device, groups)
    }

    fn find_entry(&self, wanted: Option<&str>) -> Result<String> {
        let found: Vec<_> = self.entry_points().filter(|&name| wanted.is_none_or(|x| x == name)).collect();
        match (&found[..], wanted) {
            (&[name], _) => Ok(name.into()),
            (_, Some(name)) => {
                refuse!("there is no compute entry point `{name}`; the shader has {}", list(self.entry_points()))
            }
            ([], None) => refuse!("the shader has no compute entry point"),
            (_, None) => refuse!("name an entry point; the shader has {}", list(self.entry_points())),
        }
    }

    pub(crate) fn program(&self, entry: Option<&str>, overrides: &[(Handle<Override>, f64)]) -> Result<Arc<Program>> {
        let name = |handle: Handle<Override>| self.module.overrides[handle].name.clone();
        let overrides = overrides.iter().map(|&(handle, value)| (name(handle), value.to_bits())).collect();
        let variant = Variant { shader: self.id, entry: self.find_entry(entry)?, overrides };
        let build = |module: &Module| Program::new(module, variant.clone());
        let whole = |mistake| if self.is_in_pieces { build(&self.source.parse()?) } else { Err(mistake) };
        let build = || build(&self.module).or_else(whole).or_else(|mistake| build(&self.source.parse_around(mistake)?));
        let mut programs = lock(&self.programs);
        let program = match programs.iter().rposition(|program| program.variant == variant) {
            Some(position) => programs.remove(position),
            None => Arc::new(self.source.compile(build)?),
        };
        if programs.len() == KEPT_PROGRAMS {
            programs.remove(0);
        }
        programs.push(program.clone());
        Ok(program)
    }
}

fn settable(module: &Module) -> Result<Vec<String>, Mistake> {
    let layouts = Layouts::new(module)?;
    let mut paths: Vec<_> = module.overrides.iter().filter_map(|(_, constant)| constant.name.clone()).collect();
    for (_, variable) in module.global_variables.iter() {
        if let Some((name, layout)) = variable.name.as_ref().zip(layouts.get(variable.ty))
            && takes_values(variable, &layout)
        {
            paths.extend(fields(name, &layout).into_iter().map(|field| field.path));
        }
    }
    Ok(paths)
}

impl fmt::Debug for Shader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shader").field("entry_points", &self.entry_points().collect::<Vec<_>>()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_programs_in_recent_use_are_kept() {
        let shader = Shader::new("override n = 0; @compute @workgroup_size(1) fn main() { _ = n; }").unwrap();
        let (handle, _) = shader.module.overrides.iter().next().unwrap();
        let program = |n: usize| Arc::downgrade(&shader.program(None, &[(handle, n as f64)]).unwrap());
        let (steady, once) = (program(0), program(1));
        for n in 2..2 * KEPT_PROGRAMS {
            program(n);
            program(0);
        }
        assert!(steady.upgrade().is_some() && once.upgrade().is_none());
        assert_eq!(lock(&shader.programs).len(), KEPT_PROGRAMS);
    }

    #[test]
    fn a_long_function_reaches_naga_in_short_pieces() {
        let lines: String = (0..3000).map(|n| format!("let v{} = v{n} * x + f32(i); x += v{n};", n + 1)).collect();
        let source = format!("fn long(i: u32) -> f32 {{ var x = 1.0; if i > 0 {{ let v0 = x; {lines} }} return x; }}");
        let module = Shader::new(&source).unwrap().module;
        assert!(module.functions.iter().all(|(_, function)| function.expressions.len() < 3000));
    }
}
