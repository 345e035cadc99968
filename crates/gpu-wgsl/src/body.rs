//! An op made from the body of a loop.

use std::fmt::{self, Write};

use gpu_core::internal::RawTensor;
use gpu_core::{AnyTensor, Backend, DType, Device, Result, refuse, require};

use crate::Shader;
use crate::elementwise::Indexing;
use crate::lower::{WIDE_FUNCTIONS, WIDE_MARK};
use crate::source::{Source, is_word_character};
use crate::values::list;

/// The largest that every device runs.
const WORKGROUP_SIZE: u32 = 128;
/// The template's own names start with this.
const PREFIX: &str = "gpu_wgsl_";
/// The other words that the template needs to keep their meaning.
const TEMPLATE_WORDS: [&str; 11] =
    ["i", "array", "vec3", "f32", "f64", "i32", "u32", "storage", "uniform", "read", "read_write"];

type FromShapes<T> = Box<dyn Fn(&[&[usize]]) -> T + Send + Sync>;

/// The inputs, outputs and parameters of a [`LoopOp`], which all have one element type.
///
/// In the body, inputs and outputs are flat arrays, parameters are scalars, and `i` is a `u32` that counts through
/// the longest output. The iterations run in parallel. Outputs start as zeros; out of bounds, a read gives zero and a
/// write does nothing.
///
/// An input that is read as `name[i]` must reach as far as the outputs, or running the op is an error. Where those are
/// shaped like the first input, it has that shape too, or is broadcast to it, and reading past the end of a smaller one
/// at any other index is an error of whoever reads the outputs, as reading past a scalar always is. None of this holds
/// of an input whose `arrayLength` the body asks for.
///
/// ```
/// # use gpu_core::{DType, Device, Tensor};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let capped = gpu_wgsl::Loop::new("capped", DType::F32)
///     .input("data")
///     .parameter("factor")
///     .parameter("limit")
///     .output("result")
///     .body("result[i] = min(data[i] * factor, limit);")?;
///
/// let data = Tensor::from_slice(&device, &[3], &[1.0f32, 2.0, 3.0])?;
/// let outputs = capped.run(&device, &[("data", &data.into())], &[("factor", "2"), ("limit", "5")])?;
/// assert_eq!(outputs[0].typed::<f32>()?.to_vec()?, [2.0, 4.0, 5.0]);
/// # Ok::<(), gpu_core::Error>(())
/// ```
#[must_use]
pub struct Loop {
    name: String,
    dtype: DType,
    inputs: Vec<String>,
    parameters: Vec<String>,
    /// Without a function, an output is shaped like the first input.
    outputs: Vec<(String, Option<FromShapes<Vec<usize>>>)>,
    iterations: Option<FromShapes<usize>>,
}

impl Loop {
    /// Starts to declare an op on `f32`, `f64`, `i32` or `u32`.
    pub fn new(name: &str, dtype: DType) -> Self {
        Self {
            name: name.into(),
            dtype,
            inputs: Vec::new(),
            parameters: Vec::new(),
            outputs: Vec::new(),
            iterations: None,
        }
    }

    /// Adds an array that the body reads.
    pub fn input(mut self, name: &str) -> Self {
        self.inputs.push(name.into());
        self
    }

    /// Adds a scalar. A new value compiles nothing.
    pub fn parameter(mut self, name: &str) -> Self {
        self.parameters.push(name.into());
        self
    }

    /// Adds an array that the body writes, shaped like the first input.
    pub fn output(mut self, name: &str) -> Self {
        self.outputs.push((name.into(), None));
        self
    }

    /// Adds an output whose shape is a function of the inputs' shapes, in the order of their declaration.
    pub fn output_shaped(
        mut self,
        name: &str,
        shape: impl Fn(&[&[usize]]) -> Vec<usize> + Send + Sync + 'static,
    ) -> Self {
        self.outputs.push((name.into(), Some(Box::new(shape))));
        self
    }

    /// Makes `i` count up to a function of the inputs' shapes, in place of the longest output's length.
    pub fn iterations(mut self, count: impl Fn(&[&[usize]]) -> usize + Send + Sync + 'static) -> Self {
        self.iterations = Some(Box::new(count));
        self
    }

    /// Finishes the op with its WGSL statements.
    ///
    /// # Errors
    /// A name that is not an identifier, or a mistake in the body, with its line and column there.
    pub fn body(self, statements: &str) -> Result<LoopOp> {
        self.check()?;
        let compile = || {
            let after = self.entry_point() + &self.wide_functions();
            let shader = Shader::from_source(Source::new(&self.declarations(), statements, &after)?)?;
            shader.program(None, &[])?;
            Ok(shader)
        };
        let shader = compile().map_err(|error: gpu_core::Error| error.in_op(self.name.clone()))?;
        let is_body = |function: &&naga::Function| function.name == Some(format!("{PREFIX}body"));
        let body = shader.module.functions.iter().map(|(_, function)| function).find(is_body);
        let indexing = |name: &String| body.map(|body| Indexing::of(&shader.module, body, name)).unwrap_or_default();
        let (inputs, outputs) =
            (self.inputs.iter().map(indexing).collect(), self.output_names().map(indexing).collect());
        Ok(LoopOp { declared: self, shader, inputs, outputs })
    }

    fn output_names(&self) -> impl Iterator<Item = &String> {
        self.outputs.iter().map(|(name, _)| name)
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.inputs.iter().chain(&self.parameters).chain(self.output_names())
    }

    fn check(&self) -> Result<()> {
        let dtype = self.dtype;
        let is_wgsl = matches!(dtype, DType::F32 | DType::F64 | DType::I32 | DType::U32);
        require!(is_wgsl, "a loop body computes in f32, f64, i32 or u32, not {dtype}");
        require!(is_identifier(&self.name), "{:?} cannot name an op: use letters, digits and underscores", self.name);
        require!(!self.outputs.is_empty(), "a loop needs an output");
        let has_shapes = !self.inputs.is_empty() || self.outputs.iter().all(|(_, shape)| shape.is_some());
        require!(has_shapes, "an output is shaped like the first input, and there is no input");
        let names: Vec<_> = self.names().collect();
        for (position, &name) in names.iter().enumerate() {
            require!(is_identifier(name), "{name:?} is not a WGSL identifier");
            let is_taken = TEMPLATE_WORDS.contains(&name.as_str()) || name.starts_with(PREFIX);
            require!(
                !is_taken && !naga::keywords::wgsl::RESERVED.contains(&name.as_str()),
                "the name `{name}` is reserved"
            );
            require!(!names[..position].contains(&name), "the name `{name}` is declared twice");
        }
        Ok(())
    }

    fn declarations(&self) -> String {
        let dtype = self.dtype;
        let inputs = self.inputs.iter().map(|name| format!("var<storage, read> {name}: array<{dtype}>"));
        let outputs = self.output_names().map(|name| format!("var<storage, read_write> {name}: array<{dtype}>"));
        let parameters = self.parameters.iter().map(|name| format!("var<uniform> {name}: {dtype}"));
        let variables = inputs.chain(outputs).chain(parameters).chain([format!("var<uniform> {PREFIX}count: u32")]);
        let mut text = String::new();
        for (binding, variable) in variables.enumerate() {
            _ = writeln!(text, "@group(0) @binding({binding}) {variable};");
        }
        text + &format!("fn {PREFIX}body(i: u32) {{\n")
    }

    /// Declares the functions that WGSL has only up to f32, where the op's own names do not hide them.
    fn wide_functions(&self) -> String {
        let is_free = |name: &str| self.names().all(|declared| declared != name);
        let needed = WIDE_FUNCTIONS.iter().filter(|(name, _)| self.dtype == DType::F64 && is_free(name));
        let declare = |&(name, function): &(&str, naga::MathFunction)| {
            let second = if function.argument_count() == 2 { ", y: f64" } else { "" };
            format!("\nfn {name}({WIDE_MARK}: f64{second}) -> f64 {{ return {WIDE_MARK}; }}")
        };
        needed.map(declare).collect()
    }

    fn entry_point(&self) -> String {
        format!(
            "}}\n@compute @workgroup_size({WORKGROUP_SIZE})
            fn {PREFIX}op_{}(@builtin(global_invocation_id) id: vec3<u32>) {{
                if id.x < {PREFIX}count {{ {PREFIX}body(id.x); }}
            }}",
            self.name
        )
    }
}

/// Whether an entry point is that of a loop.
pub fn is_loop(entry: &naga::EntryPoint) -> bool {
    entry.name.starts_with(PREFIX)
}

fn is_identifier(name: &str) -> bool {
    let starts_well = name.starts_with(|c: char| !c.is_numeric()) && !name.starts_with("__") && name != "_";
    starts_well && name.chars().all(is_word_character)
}

impl fmt::Debug for Loop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loop").field("name", &self.name).field("dtype", &self.dtype).finish_non_exhaustive()
    }
}

/// An op whose kernel is a few WGSL statements, for any device. [`Loop`] declares one.
#[derive(Debug)]
pub struct LoopOp {
    declared: Loop,
    shader: Shader,
    inputs: Vec<Indexing>,
    outputs: Vec<Indexing>,
}

impl LoopOp {
    /// `name(inputs; parameters) -> outputs`, as the registry of `gpu-ops` takes it.
    pub fn signature(&self) -> String {
        let Loop { name, inputs, parameters, .. } = &self.declared;
        let outputs: Vec<_> = self.declared.output_names().map(String::as_str).collect();
        let separator = if parameters.is_empty() { "" } else { "; " };
        format!("{name}({}{separator}{}) -> {}", inputs.join(", "), parameters.join(", "), outputs.join(", "))
    }

    /// Queues the op, and gives its outputs in the order of their declaration.
    pub fn run<B: Backend>(
        &self,
        device: &Device<B>,
        inputs: &[(&str, &AnyTensor<B>)],
        parameters: &[(&str, &str)],
    ) -> Result<Vec<AnyTensor<B>>> {
        self.queue(device, inputs, parameters).map_err(|error| error.in_op(self.declared.name.clone()))
    }

    fn queue<B: Backend>(
        &self,
        device: &Device<B>,
        inputs: &[(&str, &AnyTensor<B>)],
        parameters: &[(&str, &str)],
    ) -> Result<Vec<AnyTensor<B>>> {
        let declared = &self.declared;
        in_order("parameter", &declared.parameters, parameters)?;
        for (name, input) in inputs {
            let (given, dtype) = (input.dtype(), declared.dtype);
            require!(given == dtype, "`{name}` holds {given}, and the op computes in {dtype}; convert it with `cast`");
        }
        let inputs = in_order("input", &declared.inputs, inputs)?;
        let shapes: Vec<_> = inputs.iter().map(|input| input.shape()).collect();
        let outputs = declared.outputs.iter().map(|(_, shape)| {
            let shape = shape.as_ref().map_or_else(|| shapes[0].to_vec(), |shape| shape(&shapes));
            RawTensor::zeros(device.runtime(), declared.dtype, &shape).map(AnyTensor::from_raw)
        });
        let outputs: Vec<_> = outputs.collect::<Result<_>>()?;
        let longest = || outputs.iter().map(|output| output.raw().len()).max().unwrap_or(0);
        let count = declared.iterations.as_ref().map_or_else(longest, |count| count(&shapes));
        let follows_first = declared.iterations.is_none() && declared.outputs.iter().all(|(_, shape)| shape.is_none());
        let outputs_at_i = outputs.iter().zip(&self.outputs).filter(|(_, indexing)| indexing.at_i);
        let reach = outputs_at_i.map(|(output, _)| output.raw().len()).fold(count, usize::min);
        let inputs = declared.inputs.iter().zip(inputs).zip(&self.inputs).map(|((name, input), indexing)| {
            if follows_first {
                indexing.fit_to_first(name, input.raw(), shapes[0])
            } else {
                indexing.require_length(name, input.raw(), reach)
            }
        });
        let inputs: Vec<_> = inputs.map(|input| input.map(AnyTensor::from_raw)).collect::<Result<_>>()?;
        let checked = declared.inputs.iter().zip(&inputs).zip(&self.inputs);
        let checked = checked.filter(|((_, input), indexing)| indexing.needs_check(input.raw(), count, follows_first));
        let checked = checked.map(|((name, _), _)| name.as_str()).collect();
        let Ok(count) = u32::try_from(count) else { refuse!("{count} iterations are more than `i` can count") };

        let count_name = format!("{PREFIX}count");
        let dispatch = self.shader.dispatch(device, [count.div_ceil(WORKGROUP_SIZE), 1, 1]).set(&count_name, count);
        let dispatch = parameters.iter().fold(dispatch, |dispatch, (name, text)| dispatch.set(name, text));
        let tensors = declared.inputs.iter().zip(&inputs).chain(declared.output_names().zip(&outputs));
        tensors.fold(dispatch, |dispatch, (name, tensor)| dispatch.bind_any(name, tensor)).checking(checked).run()?;
        Ok(outputs)
    }
}

/// What is given for each declared name.
fn in_order<T: Copy>(what: &str, declared: &[String], given: &[(&str, T)]) -> Result<Vec<T>> {
    for (position, (name, _)) in given.iter().enumerate() {
        require!(given[..position].iter().all(|(other, _)| other != name), "the {what} `{name}` is given twice");
        require!(
            declared.iter().any(|known| known == name),
            "there is no {what} `{name}`; the op has {}",
            list(declared)
        );
    }
    let find = |name: &String| match given.iter().find(|(given, _)| given == name) {
        Some(&(_, value)) => Ok(value),
        None => refuse!("the {what} `{name}` is missing"),
    };
    declared.iter().map(find).collect()
}
