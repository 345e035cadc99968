//! Loads, stores and atomics, and the variables that they go through.

use std::collections::HashSet;

use gpu_ir::code::{Atomic, Instruction, Kernel, MatrixStep, Memory, Operand, Place, Register, Type, Unit};

use super::{Emitter, type_name};

/// How units group into the elements of a WGSL array.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// 1, 2 or 4 units.
    Plain(usize),
    Atomic,
}

impl Shape {
    fn element(self, unit: Unit) -> String {
        let unit = unit_name(unit);
        match self {
            Self::Plain(1) => unit.into(),
            Self::Plain(width) => format!("vec{width}<{unit}>"),
            Self::Atomic => format!("atomic<{unit}>"),
        }
    }
}

fn unit_name(unit: Unit) -> &'static str {
    match unit {
        Unit::U8 => "byte",
        Unit::U16 => "u16",
        Unit::Word(ty) => type_name(ty),
    }
}

/// One way of accessing a buffer. Each is a WGSL variable, and those of one buffer share a Vulkan binding.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct View {
    pub buffer: u32,
    pub streaming: bool,
    unit: Unit,
    shape: Shape,
}

/// A workgroup array can have only one type: atomics if it needs them, or else its widest vector.
pub fn workgroup_shapes(kernel: &Kernel) -> Vec<Shape> {
    let mut shapes = vec![Shape::Plain(1); kernel.workgroup_arrays.len()];
    kernel.for_each_instruction(|instruction| {
        let (place, needed) = match instruction {
            Instruction::Load { results, from, .. } => (from, Shape::Plain(results.len())),
            Instruction::Store { values, to, .. } => (to, Shape::Plain(values.len())),
            Instruction::Atomic { at, .. } => (at, Shape::Atomic),
            Instruction::Matrix(MatrixStep::Load { from: at, .. } | MatrixStep::Store { to: at, .. }) => {
                (at, Shape::Plain(4))
            }
            _ => return,
        };
        if let Memory::Workgroup(number) = place.memory {
            let shape = &mut shapes[number as usize];
            *shape = match (*shape, needed) {
                (Shape::Plain(a), Shape::Plain(b)) => Shape::Plain(a.max(b)),
                _ => Shape::Atomic,
            };
        }
    });
    shapes
}

/// The arrays that sums are stored in, which naga wants to be of floats.
pub fn float_arrays(kernel: &Kernel) -> HashSet<Memory> {
    let mut arrays = HashSet::new();
    kernel.for_each_instruction(|instruction| {
        if let Instruction::Matrix(MatrixStep::Store { to, .. }) = instruction {
            arrays.insert(to.memory);
        }
    });
    arrays
}

/// The WGSL references that an access goes through.
enum Reference {
    /// The whole access at once.
    Whole(String),
    /// Each unit on its own, where the access is narrower than the array's vectors.
    Components(Vec<String>),
    Atomic(String),
}

impl Emitter<'_> {
    pub(super) fn memory_declarations(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.views.iter().any(|view| view.unit == Unit::U8) {
            lines.push("alias byte = i16; // Narrowed to 8 bits in the SPIR-V.".into());
        }
        for (binding, view) in self.views.iter().enumerate() {
            let written = self.kernel.buffers[view.buffer as usize].written;
            // Without this, a barrier need not make one invocation's stores visible to another.
            let coherent = if written && self.has_storage_barrier { "@coherent " } else { "" };
            let access = if written { "read_write" } else { "read" };
            let (buffer, element) = (view.buffer, view.shape.element(view.unit));
            lines.push(format!(
                "@group(0) @binding({binding}) {coherent}var<storage, {access}> b{buffer}_{binding}: array<{element}>;"
            ));
        }
        for (number, (array, &shape)) in self.kernel.workgroup_arrays.iter().zip(&self.workgroup_shapes).enumerate() {
            let len = if let Shape::Plain(width) = shape { array.len / width as u32 } else { array.len };
            let ty = if self.float_arrays.contains(&Memory::Workgroup(number as u32)) { Type::F32 } else { array.ty };
            lines.push(format!("var<workgroup> w{number}: array<{}, {len}>;", shape.element(Unit::Word(ty))));
        }
        lines
    }

    pub(super) fn load(&mut self, results: &[Register], from: &Place, streaming: bool) {
        let is_float = self.float_arrays.contains(&from.memory);
        let bits = |value: String| if is_float { format!("bitcast<u32>({value})") } else { value };
        match (self.reference(from, Shape::Plain(results.len()), streaming), results) {
            (Reference::Atomic(at), _) => self.define(results[0], &format!("atomicLoad(&{at})")),
            (Reference::Whole(at), &[result]) if from.unit.bytes() < 4 => self.define(result, &format!("u32({at})")),
            (Reference::Whole(at), &[result]) => self.define(result, &at),
            (Reference::Whole(at), _) => {
                let vector = format!("vector{}", results[0].0);
                self.line(&format!("let {vector} = {at};"));
                for (&result, component) in results.iter().zip(['x', 'y', 'z', 'w']) {
                    self.define(result, &bits(format!("{vector}.{component}")));
                }
            }
            (Reference::Components(components), _) => {
                results.iter().zip(components).for_each(|(&result, at)| self.define(result, &bits(at)));
            }
        }
    }

    pub(super) fn store(&mut self, values: &[Operand], to: &Place, streaming: bool) {
        let shape = Shape::Plain(values.len());
        let is_float = self.float_arrays.contains(&to.memory);
        let statements = match (self.reference(to, shape, streaming), values) {
            (Reference::Whole(at), _) if is_float => {
                vec![format!("{at} = bitcast<vec4<f32>>({});", self.call("vec4", values))]
            }
            (Reference::Components(components), _) if is_float => {
                let store = |(at, &value)| format!("{at} = {};", self.call("bitcast<f32>", &[value]));
                components.iter().zip(values).map(store).collect()
            }
            (Reference::Atomic(at), _) => vec![format!("atomicStore(&{at}, {});", self.operand(values[0]))],
            (Reference::Whole(at), &[value]) if to.unit.bytes() >= 4 => {
                vec![format!("{at} = {};", self.operand(value))]
            }
            (Reference::Whole(at), _) => vec![format!("{at} = {};", self.call(&shape.element(to.unit), values))],
            (Reference::Components(components), _) => {
                components.iter().zip(values).map(|(at, &value)| format!("{at} = {};", self.operand(value))).collect()
            }
        };
        statements.iter().for_each(|statement| self.line(statement));
    }

    pub(super) fn atomic(&mut self, result: Register, op: Atomic, at: &Place, value: Operand) {
        if at.unit == Unit::Word(Type::F64) {
            let (at, value) = (self.element(at, Shape::Plain(1), false).0, self.operand(value));
            return self.line(&format!(
                "let r{} = step({at}, {value}); // Becomes an atomic addition in the SPIR-V.",
                result.0
            ));
        }
        let (at, value) = (self.element(at, Shape::Atomic, false).0, self.operand(value));
        let before = match op {
            Atomic::Load => format!("atomicLoad(&{at})"),
            Atomic::Store => {
                self.line(&format!("atomicStore(&{at}, {value});"));
                value
            }
            // SPIR-V has only the strong kind, which naga uses.
            Atomic::CompareExchange(expected) => {
                format!("atomicCompareExchangeWeak(&{at}, {}, {value}).old_value", self.operand(expected))
            }
            Atomic::Exchange => format!("atomicExchange(&{at}, {value})"),
            Atomic::Add => format!("atomicAdd(&{at}, {value})"),
            Atomic::Min => format!("atomicMin(&{at}, {value})"),
            Atomic::Max => format!("atomicMax(&{at}, {value})"),
            Atomic::And => format!("atomicAnd(&{at}, {value})"),
            Atomic::Or => format!("atomicOr(&{at}, {value})"),
            Atomic::Xor => format!("atomicXor(&{at}, {value})"),
        };
        self.define(result, &before);
    }

    fn reference(&mut self, place: &Place, access: Shape, streaming: bool) -> Reference {
        let (element, shape) = self.element(place, access, streaming);
        match (shape, access) {
            (Shape::Atomic, _) => Reference::Atomic(element),
            (Shape::Plain(width), Shape::Plain(count)) if count < width => {
                let first = format!("({} & {}u)", self.operand(place.index), width - 1);
                let component =
                    |n| if n == 0 { format!("{element}[{first}]") } else { format!("{element}[{first} + {n}u]") };
                Reference::Components((0..count).map(component).collect())
            }
            _ => Reference::Whole(element),
        }
    }

    /// The array element that holds a place, and its shape.
    pub(super) fn element(&mut self, place: &Place, access: Shape, streaming: bool) -> (String, Shape) {
        let (array, shape, len) = match place.memory {
            Memory::Buffer(buffer) => {
                (self.view(View { buffer, streaming, unit: place.unit, shape: access }), access, u32::MAX)
            }
            Memory::Workgroup(n) => {
                (format!("w{n}"), self.workgroup_shapes[n as usize], self.kernel.workgroup_arrays[n as usize].len)
            }
            Memory::Private(n) => (format!("p{n}"), access, self.kernel.private_arrays[n as usize].len),
        };
        let mut index = self.guarded(place.index, ..u64::from(len));
        if self.kernel.type_of(place.index) == Type::U64 {
            // A binding is smaller than 4 GiB.
            index = format!("u32({index})");
        }
        if let Shape::Plain(width @ 2..) = shape {
            let shift = width.ilog2();
            let is_tile = matches!(place.memory, Memory::Workgroup(_));
            let split = is_tile.then(|| self.arithmetic.shifted(place.index, shift)).flatten();
            index = split.unwrap_or_else(|| format!("{index} >> {shift}u"));
        }
        (format!("{array}[{index}]"), shape)
    }

    fn view(&mut self, view: View) -> String {
        if view.unit.bytes() < 4 {
            self.extensions.insert("wgpu_int16");
        }
        let binding = self.views.iter().position(|&known| known == view).unwrap_or_else(|| {
            self.views.push(view);
            self.views.len() - 1
        });
        format!("b{}_{binding}", view.buffer)
    }
}
