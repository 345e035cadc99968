//! One run of a shader: its tensors and values are checked against the variables, then launched.

use std::collections::HashMap;
use std::fmt::Display;

use gpu_core::internal::{Any, CheckIndices, Const, Divisor, Grid, Launch, Out, RawTensor};
use gpu_core::{AnyTensor, Backend, DType, Device, Result, Tensor, refuse, require};
use naga::{Handle, Override, Scalar};

use crate::Shader;
use crate::layout::{Layout, register};
use crate::lower::{self, Supply};
use crate::program::{Program, Resource, is_writable, takes_values};
use crate::spelling::spelling;
use crate::values::{fields, list, parse_field, parse_override, resolve, to_bytes};

/// The widest access, to which a buffer's start must be aligned.
const ALIGNMENT: usize = 16;
/// What a bad index of a loop's body is reported under.
const SHORT_INPUT: &str = "a loop's input that is smaller than its output, and is broadcast only at `[i]`";

/// A run of a [`Shader`] that is being described. Its mistakes are reported by [`run`](Self::run).
#[derive(Debug)]
#[must_use]
pub struct Dispatch<'a, B> {
    shader: &'a Shader,
    device: &'a Device<B>,
    request: Request<'a>,
}

#[derive(Debug)]
struct Request<'a> {
    groups: [u32; 3],
    entry: Option<&'a str>,
    tensors: Vec<(&'a str, &'a RawTensor)>,
    values: Vec<(&'a str, String)>,
    /// The arrays that may not be read past their ends.
    checked: Vec<&'a str>,
}

impl<'a, B: Backend> Dispatch<'a, B> {
    pub(crate) fn new(shader: &'a Shader, device: &'a Device<B>, groups: [u32; 3]) -> Self {
        let request = Request { groups, entry: None, tensors: Vec::new(), values: Vec::new(), checked: Vec::new() };
        Self { shader, device, request }
    }

    /// Chooses the entry point, where there are several.
    pub fn entry(mut self, name: &'a str) -> Self {
        self.request.entry = Some(name);
        self
    }

    /// Binds a tensor to the buffer or push constant of this name. Its elements, in row-major order, are the
    /// variable's bytes in WGSL's layout, padding included. A `read_write` buffer is changed in place. One
    /// that is only read holds what it did at the call, though it shares memory with one that is written.
    pub fn bind<T: gpu_core::Element>(mut self, name: &'a str, tensor: &'a Tensor<B, T>) -> Self {
        self.request.tensors.push((name, tensor.raw()));
        self
    }

    /// As [`bind`](Self::bind), for a tensor of any type.
    pub fn bind_any(mut self, name: &'a str, tensor: &'a AnyTensor<B>) -> Self {
        self.request.tensors.push((name, tensor.raw()));
        self
    }

    /// Sets an override, or a uniform, push constant or read-only buffer of a fixed size, or a member of one, as `size`
    /// or as `params.size`. A vector, matrix or array is a list with commas, column by column and without padding.
    /// Only a new value of an override compiles anything.
    pub fn set(mut self, name: &'a str, value: impl Display) -> Self {
        self.request.values.push((name, value.to_string()));
        self
    }

    /// Makes a read past the end of these inputs of a loop a bad index.
    pub(crate) fn checking(mut self, names: Vec<&'a str>) -> Self {
        self.request.checked = names;
        self
    }

    /// Queues the shader.
    ///
    /// # Errors
    /// A name that is unknown, repeated or missing, or a wrong type or size, before anything is launched.
    pub fn run(self) -> Result<()> {
        self.request.run(self.shader, self.device.runtime())
    }
}

type Runtime = std::sync::Arc<gpu_core::internal::Runtime>;

/// What the host has for a variable.
enum Given<'a> {
    /// With the length of its runtime-sized array.
    Tensor(&'a RawTensor, u32),
    Values(Vec<Any>),
}

/// The same, as a kernel takes it.
#[derive(Default)]
struct Staged {
    buffer: Option<(RawTensor, u32)>,
    arguments: Vec<Any>,
}

impl<'a> Request<'a> {
    fn run(&self, shader: &Shader, runtime: &Runtime) -> Result<()> {
        self.check_tensor_names(shader, runtime)?;
        let values = self.values_by_path(shader)?;
        let program = shader.program(self.entry, &overrides(shader, &values)?)?;
        program.plan.lanes.check(&program, runtime.target().subgroup_size)?;
        let given = program.resources.iter().map(|resource| self.given(&program, resource, &values));
        let given: Vec<_> = given.collect::<Result<_>>()?;
        let [x, y, z] = self.groups.map(|count| count as usize);
        let Some(groups) = x.checked_mul(y).and_then(|plane| plane.checked_mul(z)).filter(|&all| all <= 1 << 40) else {
            refuse!("{x} by {y} by {z} workgroups are past the limit of 2⁴⁰")
        };
        let written = written(&program, &given)?;
        let staged = program.resources.iter().zip(&given);
        let staged = staged.map(|(resource, given)| given.stage(resource, &written, runtime));
        let staged: Vec<_> = staged.collect::<Result<_>>()?;

        let supplies = program.resources.iter().zip(&staged).map(|(resource, Staged { buffer, arguments })| {
            let is_out = program.writes(resource.variable) || resource.layout.has_atomics;
            let (input, output) = if is_out { (None, buffer.as_ref()) } else { (buffer.as_ref(), None) };
            (
                input,
                output.map(|(tensor, len)| (Out(tensor), *len)),
                arguments,
                Const(self.checked.contains(&resource.name.as_str())),
            )
        });
        let rows = (groups > x).then(|| (Divisor(x), (z > 1).then_some(Divisor(y))));
        let tables = (!program.tables.is_empty()).then(|| upload(runtime, &program.tables)).transpose()?;
        let checker = (!self.checked.is_empty()).then_some(CheckIndices(SHORT_INPUT));
        let buffers = (supplies.collect::<Vec<_>>(), tables.as_ref(), checker);
        let arguments = (Const(program.clone()), buffers, self.groups.to_vec(), rows);
        let grid = Grid { groups, size: program.invocations() };
        let launch = Launch::new(
            runtime,
            &program.entry().name,
            grid,
            arguments,
            |(program, (supplies, tables, checker), counts, rows)| {
                let supplies = supplies.into_iter().map(|(input, output, arguments, is_checked)| Supply {
                    buffer: input.or(output),
                    arguments,
                    checker: checker.filter(|_| is_checked),
                });
                lower::build(&program, supplies.collect(), tables, &lower::Groups::new(&counts, rows));
            },
        );
        // SAFETY: the lowered code checks each index, against lengths that the tensors were found to have. Their
        // starts are aligned, and vector accesses are only made where the layout aligns them.
        unsafe { launch.run_unchecked()? };

        for (resource, staged) in program.resources.iter().zip(staged) {
            if let Some((_, tensor)) = written.iter().find(|&&(name, _)| name == resource.name)
                && let Some((copy, _)) = staged.buffer.filter(|_| !binds_directly(tensor))
            {
                tensor.copy_from(&copy)?;
            }
        }
        Ok(())
    }

    fn check_tensor_names(&self, shader: &Shader, runtime: &Runtime) -> Result<()> {
        let known: Vec<_> = shader.buffers().map(|(name, _)| name).collect();
        for (position, (name, tensor)) in self.tensors.iter().enumerate() {
            if !known.contains(name) {
                // A texture of this name is the better thing to report.
                shader.program(self.entry, &overrides(shader, &self.values_by_path(shader)?)?)?;
                refuse!("there is no buffer `{name}`; the shader has {}", list(known));
            }
            require!(self.tensors[..position].iter().all(|(other, _)| other != name), "`{name}` is bound twice");
            let is_here = Runtime::ptr_eq(tensor.runtime(), runtime);
            require!(is_here, "`{name}` is on another device; move it with `to_device`");
        }
        Ok(())
    }

    fn values_by_path<'s>(&'s self, shader: &'s Shader) -> Result<HashMap<&'s str, &'s str>> {
        let is_bound = |path: &str| self.tensors.iter().any(|&(name, _)| path.split('.').next() == Some(name));
        let mut values = HashMap::new();
        for (name, text) in &self.values {
            let path = resolve(name, &shader.settable, is_bound)?;
            require!(values.insert(path, text.as_str()).is_none(), "`{path}` is set twice");
        }
        Ok(values)
    }

    fn given(&self, program: &Program, resource: &Resource, values: &HashMap<&str, &str>) -> Result<Given<'a>> {
        let Resource { name, layout, .. } = resource;
        let variable = &program.module.global_variables[resource.variable];
        if let Some(&(_, tensor)) = self.tensors.iter().find(|(bound, _)| bound == name) {
            let is_set = values.keys().any(|path| path.split('.').next() == Some(name));
            require!(!is_set, "`{name}` is both bound to a tensor and set");
            if is_writable(variable) {
                tensor.require_writable()?;
            }
            check_type(name, layout, tensor.dtype())?;
            return Ok(Given::Tensor(tensor, runtime_length(name, layout, tensor)?));
        }
        require!(takes_values(variable, layout), "the buffer `{name}` is not bound");
        let mut numbers = Vec::new();
        for field in fields(name, layout) {
            if let Some(text) = values.get(field.path.as_str()) {
                numbers.extend(parse_field(&field, text)?);
            } else {
                let is_read = field.member.is_none_or(|member| program.reads_member(resource.variable, member));
                require!(!is_read, "`{}` is not set, and `{name}` is not bound", field.path);
                numbers.extend(field.layout.leaves().into_iter().map(|(_, scalar)| Any::number(register(scalar), 0)));
            }
        }
        Ok(Given::Values(numbers))
    }
}

/// The buffers that the shader writes, by name. If two shared an element, one of its values would be lost.
fn written<'a>(program: &'a Program, given: &[Given<'a>]) -> Result<Vec<(&'a str, &'a RawTensor)>> {
    let mut written: Vec<(&str, &RawTensor)> = Vec::new();
    for (Resource { name, variable, .. }, given) in program.resources.iter().zip(given) {
        if let Given::Tensor(tensor, _) = *given
            && program.writes(*variable)
        {
            if let Some((other, _)) = written.iter().find(|(_, other)| may_share_elements(tensor, other)) {
                refuse!("`{other}` and `{name}` are both written, and their tensors overlap; bind a copy to one")
            }
            written.push((name, tensor));
        }
    }
    Ok(written)
}

/// Views that interleave, as a matrix's columns do, share none: each keeps to its own part of every period.
fn may_share_elements(a: &RawTensor, b: &RawTensor) -> bool {
    let part = |view: &RawTensor, period: usize| {
        let steps = view.shape().iter().zip(view.strides().iter()).filter(|&(_, stride)| stride % period != 0);
        let first = view.offset() % period;
        first..first + steps.map(|(size, stride)| (size - 1) * stride).sum::<usize>() + 1
    };
    let separates = |&period: &usize| {
        let (a, b) = (part(a, period), part(b, period));
        a.end.max(b.end) <= period && (a.end <= b.start || b.end <= a.start)
    };
    a.may_overlap(b) && !a.strides().iter().filter(|&&stride| stride > 0).any(separates)
}

impl Given<'_> {
    fn stage(&self, resource: &Resource, written: &[(&str, &RawTensor)], runtime: &Runtime) -> Result<Staged> {
        let is_overwritten = |tensor: &RawTensor| {
            written.iter().any(|&(name, other)| name != resource.name && may_share_elements(tensor, other))
        };
        let buffer = match self {
            Self::Values(numbers) if resource.fits_arguments => {
                return Ok(Staged { buffer: None, arguments: numbers.clone() });
            }
            Self::Values(numbers) => (upload(runtime, &to_bytes(&resource.layout, numbers))?, 0),
            Self::Tensor(tensor, len) if binds_directly(tensor) && !is_overwritten(tensor) => ((*tensor).clone(), *len),
            Self::Tensor(tensor, len) => (tensor.copy()?, *len),
        };
        Ok(Staged { buffer: Some(buffer), ..Staged::default() })
    }
}

fn upload(runtime: &Runtime, words: &[u8]) -> Result<RawTensor> {
    RawTensor::from_bytes(runtime, DType::U32, &[words.len() / 4], words)
}

fn binds_directly(tensor: &RawTensor) -> bool {
    tensor.is_contiguous() && tensor.byte_offset().is_multiple_of(ALIGNMENT)
}

fn overrides(shader: &Shader, values: &HashMap<&str, &str>) -> Result<Vec<(Handle<Override>, f64)>> {
    let set = shader.module.overrides.iter().filter_map(|(handle, constant)| {
        let (name, text) = values.get_key_value(constant.name.as_deref()?)?;
        let scalar = shader.module.types[constant.ty].inner.scalar()?;
        Some(parse_override(name, text, scalar).map(|value| (handle, value)))
    });
    set.collect()
}

/// A variable of one scalar type takes a tensor of that type. A mixed one takes any of its types, or raw words.
fn check_type(name: &str, layout: &Layout, dtype: DType) -> Result<()> {
    let fits = |&scalar: &Scalar| spelling(scalar) == dtype.to_string() || (scalar, dtype) == (Scalar::U64, DType::I64);
    let is_raw = layout.kinds.len() > 1 && dtype.size() == 4;
    let kinds = || layout.kinds.iter().map(|&scalar| spelling(scalar)).collect::<Vec<_>>().join(" and ");
    require!(is_raw || layout.kinds.iter().any(fits), "`{name}` holds {}, and its tensor holds {dtype}", kinds());
    Ok(())
}

/// Checks a tensor's size, and gives the length of the variable's runtime-sized array.
fn runtime_length(name: &str, layout: &Layout, tensor: &RawTensor) -> Result<u32> {
    let (bytes, fixed) = (tensor.len().saturating_mul(tensor.dtype().size()), layout.bytes);
    let Ok(bytes) = u32::try_from(bytes) else {
        refuse!("`{name}` has {bytes} bytes, and a buffer must be under 4 GiB")
    };
    require!(bytes >= fixed, "`{name}` takes {fixed} bytes, and its tensor has {bytes}");
    let Some(stride) = layout.runtime_stride() else { return Ok(0) };
    let rest = bytes - fixed;
    require!(
        rest.is_multiple_of(stride),
        "the elements of `{name}` take {stride} bytes each, and its tensor has {rest} for them"
    );
    Ok(rest / stride)
}
