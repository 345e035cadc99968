//! Loads and stores: of tensors, workgroup memory and private memory.

use std::marker::PhantomData;

use crate::builder::{Builder, fail, index_type, with_builder};
use crate::code::{self, BufferParameter, Instruction, Memory, Place, Type, Unit};
use crate::kind::{Dyn, Format, IntoValue, Kind, Scalar};
use crate::node::Node;
use crate::{Value, Var, branch, choose, target, when};

type Any = Value<Dyn>;

/// The widest access, in bytes.
const VECTOR_BYTES: u32 = 16;

/// Elements that a kernel indexes: a tensor's, or an array in workgroup or private memory.
///
/// In a checked kernel, a load out of bounds gives 0 and a store does nothing.
///
/// ```
/// # use gpu_core::{Device, Tensor, kernel::*};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// // One workgroup reverses a tensor in place.
/// let x = Tensor::new(&device, &[1, 2, 3, 4])?;
/// launch(&device, "reverse", Workgroups::new(1, 4), Output(&x), |x| {
///     let shared = Array::<i32>::workgroup(4);
///     shared.store(local_id(), x.load(local_id()));
///     barrier();
///     x.store(local_id(), shared.load(3 - local_id()));
/// })?;
/// assert_eq!(x.to_vec()?, [4, 3, 2, 1]);
/// # Ok::<(), gpu_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Array<T> {
    owner: u32,
    pub(crate) memory: Memory,
    pub(crate) format: Format,
    /// Where index 0 lies in the memory.
    start: Any,
    /// The first position that may be touched and how many, in a checked kernel.
    bounds: Option<(Any, Any)>,
    writable: bool,
    streaming: bool,
    kind: PhantomData<T>,
}

/// A view of the buffer parameter at `position`, which is the next one or one already declared. Index 0 is element
/// `start`. In a checked kernel, `len` elements from there can be touched.
pub fn buffer(position: u32, format: Format, start: Value<usize>, len: Value<usize>, writable: bool) -> Array<Dyn> {
    with_builder(|builder| {
        let count = builder.kernel.buffers.len().max(position as usize + 1);
        builder.kernel.buffers.resize(count, BufferParameter { written: false });
    });
    Array { writable, ..Array::new(Memory::Buffer(position), format, start.erase(), len.erase()) }
}

impl<T: Scalar> Array<T> {
    /// An array of `len` elements that the workgroup shares, with unspecified contents. `f16` and `bf16` are held as
    /// `f32`.
    pub fn workgroup(len: u32) -> Self {
        Array::workgroup_of(T::format().register(), len).assume()
    }

    /// An array of `len` elements for this invocation alone, with unspecified contents. Where every index is known
    /// while building, a `Vec` of values or variables is faster.
    pub fn private(len: u32) -> Self {
        Array::private_of(T::format().register(), len).assume()
    }
}

#[doc(hidden)]
impl Array<Dyn> {
    pub fn workgroup_of(ty: Type, len: u32) -> Self {
        Self::declare(ty, len, |kernel| &mut kernel.workgroup_arrays, Memory::Workgroup)
    }

    pub fn private_of(ty: Type, len: u32) -> Self {
        Self::declare(ty, len, |kernel| &mut kernel.private_arrays, Memory::Private)
    }

    fn declare(
        ty: Type,
        len: u32,
        list: fn(&mut code::Kernel) -> &mut Vec<code::Array>,
        space: fn(u32) -> Memory,
    ) -> Self {
        let word = ty.unsigned();
        let padded = len.clamp(1, 1 << 30).next_multiple_of(VECTOR_BYTES / word.bytes());
        let position = with_builder(|builder| {
            let arrays = list(&mut builder.kernel);
            arrays.push(code::Array { ty: word, len: padded });
            arrays.len() as u32 - 1
        });
        Self::new(space(position.unwrap_or(0)), ty.into(), Any::number(Type::U32, 0), Any::number(Type::U32, len))
    }

    /// The whole of a memory that an unchecked kernel already has.
    pub(crate) fn over(memory: Memory, ty: Type) -> Self {
        Self::new(memory, ty.into(), Any::number(Type::U32, 0), Any::number(Type::U32, 0))
    }

    fn new(memory: Memory, format: Format, start: Any, len: Any) -> Self {
        let (owner, checked) = with_builder(|builder| (builder.owner, builder.checked)).unwrap_or_default();
        let bounds = checked.then_some((start, len));
        Self { owner, memory, format, start, bounds, writable: true, streaming: false, kind: PhantomData }
    }
}

/// For kernels whose types are chosen at run time.
#[doc(hidden)]
impl<T: Kind> Array<T> {
    /// The type of a loaded element.
    pub fn ty(self) -> Type {
        self.format.register()
    }

    pub fn format(self) -> Format {
        self.format
    }

    /// Changes the kind alone. The register type must be the one that `U` has.
    pub fn assume<U: Kind>(self) -> Array<U> {
        let Self { owner, memory, format, start, bounds, writable, streaming, kind: _ } = self;
        Array { owner, memory, format, start, bounds, writable, streaming, kind: PhantomData }
    }

    /// The same memory as elements of another number type of the same width.
    pub fn bitcast_to(self, ty: Type) -> Array<Dyn> {
        if ty.bytes() != self.format.bytes() {
            fail(format!("an array of {:?} cannot be read as {ty:?}", self.format));
        }
        Array { format: ty.into(), ..self.assume() }
    }

    /// An unchecked buffer's bytes as elements of any format, to whose size its start is aligned.
    pub fn reinterpret(self, format: Format) -> Array<Dyn> {
        if self.bounds.is_some() {
            fail("a checked array cannot change the size of its elements");
        }
        let (old, new) = (self.format.bytes(), format.bytes());
        let start = if old >= new { self.start * (old / new) } else { self.start / (new / old) };
        Array { format, start, ..self.assume() }
    }

    /// As [`bitcast_to`](Self::bitcast_to).
    pub fn bitcast<U: Scalar>(self) -> Array<U> {
        self.bitcast_to(U::format().register()).assume()
    }
}

impl<T: Kind> Array<T> {
    /// The same array, with index 0 moved `count` elements on.
    #[must_use]
    pub fn skip(self, count: impl IntoValue<usize>) -> Self {
        Self { start: self.position(count), ..self }
    }

    /// The same array, with a hint that what passes through it is not needed again soon and need not stay in cache.
    #[must_use]
    pub fn streaming(self) -> Self {
        Self { streaming: true, ..self }
    }

    /// Reads one element.
    pub fn load(self, index: impl IntoValue<usize>) -> Value<T> {
        self.load_at(self.position(index)).assume()
    }

    /// Writes one element.
    pub fn store(self, index: impl IntoValue<usize>, value: impl IntoValue<T>) {
        self.store_at(self.position(index), self.element(value));
    }

    /// Reads `count` consecutive elements, a power of two, in accesses of up to 16 bytes. In an unchecked kernel the
    /// first element's position in its buffer must be a multiple of the elements in one access.
    pub fn load_many(self, index: impl IntoValue<usize>, count: u32) -> Vec<Value<T>> {
        let (first, width) = (self.position(index), self.vector_width(count));
        let vectors = (0..count).step_by(width as usize).flat_map(|step| self.load_vector(first + step, width));
        vectors.map(Value::assume).collect()
    }

    /// Writes consecutive elements, on the terms of [`load_many`](Self::load_many).
    pub fn store_many(self, index: impl IntoValue<usize>, values: &[Value<T>]) {
        let (first, width) = (self.position(index), self.vector_width(values.len() as u32));
        for (step, vector) in (0u32..).zip(values.chunks_exact(width as usize)) {
            let vector: Vec<_> = vector.iter().map(|&value| self.element(value)).collect();
            self.store_vector(first + step * width, &vector);
        }
    }

    pub(crate) fn position(self, index: impl IntoValue<usize>) -> Any {
        let ty = if self.is_buffer() { index_type() } else { Type::U32 };
        self.start + Any::new(index.into_node(ty)).cast_to(ty)
    }

    pub(crate) fn element(self, value: impl IntoValue<T>) -> Any {
        let value = Any::new(value.into_node(self.ty()));
        if value.ty() != self.ty() {
            fail(format!("a {:?} is stored in an array of {:?}", value.ty(), self.format));
        }
        value
    }

    pub(crate) fn is_buffer(self) -> bool {
        matches!(self.memory, Memory::Buffer(_))
    }

    /// Whether several elements share a 32-bit word.
    pub(crate) fn is_packed(self) -> bool {
        self.is_buffer() && self.format.bytes() < 4
    }

    /// Whether a checked kernel may touch this position.
    pub(crate) fn allows(self, position: Any) -> Option<Value<bool>> {
        self.bounds.map(|(first, len)| (position - first).lt(len))
    }

    fn allows_vector(self, first: Any, width: u32) -> Option<Value<bool>> {
        Some(self.allows(first)? & self.allows(first + (width - 1))? & (first % width).eq(0))
    }

    fn vector_width(self, count: u32) -> u32 {
        if !count.is_power_of_two() {
            fail(format!("{count} elements are accessed at once, which is not a power of two"));
            return 1;
        }
        let bytes = if self.is_buffer() { self.format.bytes() } else { self.ty().unsigned().bytes() };
        let whole_words = count.saturating_mul(bytes) >= 4 && !matches!(self.memory, Memory::Private(_));
        if whole_words { count.min(VECTOR_BYTES / bytes) } else { 1 }
    }

    fn load_at(self, position: Any) -> Any {
        let load = || self.read(position, 1)[0];
        self.allows(position).map_or_else(load, |allowed| choose(allowed, load, Any::number(self.ty(), 0)))
    }

    fn store_at(self, position: Any, value: Any) {
        let store = || self.write(position, &[value]);
        self.allows(position).map_or_else(store, |allowed| when(allowed, store));
    }

    fn load_vector(self, first: Any, width: u32) -> Vec<Any> {
        let Some(allowed) = self.allows_vector(first, width) else { return self.read(first, width) };
        let results: Vec<_> = (0..width).map(|_| Var::<Dyn>::new(Any::number(self.ty(), 0))).collect();
        branch(
            allowed,
            || results.iter().zip(self.read(first, width)).for_each(|(result, value)| result.set(value)),
            || (0u32..).zip(&results).for_each(|(step, result)| result.set(self.load_at(first + step))),
        );
        results.into_iter().map(Var::get).collect()
    }

    fn store_vector(self, first: Any, values: &[Any]) {
        let Some(allowed) = self.allows_vector(first, values.len() as u32) else { return self.write(first, values) };
        let one_by_one = || (0u32..).zip(values).for_each(|(step, &value)| self.store_at(first + step, value));
        branch(allowed, || self.write(first, values), one_by_one);
    }

    /// The unit that holds exactly one element, if the target has it.
    fn unit(self) -> Option<Unit> {
        match self.format {
            _ if !self.is_buffer() => Some(Unit::Word(self.ty().unsigned())),
            Format::Word(ty) => Some(Unit::Word(ty)),
            Format::Bool => target().byte_access.then_some(Unit::U8),
            Format::F16 | Format::Bf16 => target().half_access.then_some(Unit::U16),
        }
    }

    /// For packed elements: the word that holds a position, and the element's shift within it.
    pub(crate) fn word_of(self, position: Any) -> (Any, Value<u32>) {
        let per_word = 4 / self.format.bytes();
        (position / per_word, position.cast::<u32>() % per_word * (self.format.bytes() * 8))
    }

    /// The packed element at a shift within a word.
    pub(crate) fn unpack(self, word: Any, shift: impl IntoValue<u32>) -> Any {
        (word >> shift & ((1u32 << (self.format.bytes() * 8)) - 1)).decode(self.format)
    }

    fn read(self, first: Any, width: u32) -> Vec<Any> {
        let words = Unit::Word(Type::U32);
        match self.unit() {
            _ if self.is_packed() && width > 1 => {
                let shifts = (0..32).step_by(self.format.bytes() as usize * 8);
                let loaded = self.emit_load(words, self.word_of(first).0, width * self.format.bytes() / 4);
                loaded.into_iter().flat_map(|word| shifts.clone().map(move |shift| self.unpack(word, shift))).collect()
            }
            Some(unit) => self.emit_load(unit, first, width).into_iter().map(|bits| bits.decode(self.format)).collect(),
            None => {
                let (word, shift) = self.word_of(first);
                vec![self.unpack(self.emit_load(words, word, 1)[0], shift)]
            }
        }
    }

    fn write(self, first: Any, values: &[Any]) {
        match self.unit() {
            _ if self.is_packed() && values.len() > 1 => {
                let pack = |elements: &[Any]| {
                    let shifted =
                        (0u32..).zip(elements).map(|(i, x)| x.encode(self.format) << (i * self.format.bytes() * 8));
                    shifted.fold(Any::number(Type::U32, 0), |word, bits| word + bits)
                };
                let words: Vec<_> = values.chunks(4 / self.format.bytes() as usize).map(pack).collect();
                self.emit_store(Unit::Word(Type::U32), self.word_of(first).0, &words);
            }
            Some(unit) if unit == Unit::Word(self.ty()) => self.emit_store(unit, first, values),
            Some(unit) => {
                self.emit_store(unit, first, &values.iter().map(|x| x.encode(self.format)).collect::<Vec<_>>())
            }
            // Neighbours in the word may be written at the same time.
            None => _ = self.update_at(first, |_| values[0]),
        }
    }

    pub(crate) fn place(self, builder: &mut Builder, unit: Unit, index: Any, writes: bool) -> Place {
        if builder.owner != self.owner {
            builder.fail("an array is used outside the kernel that made it");
        } else if writes && !self.writable {
            builder.fail("the kernel writes to one of its inputs");
        } else if let (Memory::Buffer(position), true) = (self.memory, writes) {
            builder.kernel.buffers[position as usize].written = true;
        }
        Place { memory: self.memory, unit, index: builder.operand(index.node) }
    }

    pub(crate) fn emit_load(self, unit: Unit, index: Any, count: u32) -> Vec<Any> {
        let nodes = with_builder(|builder| {
            let from = self.place(builder, unit, index, false);
            let (results, nodes) = (0..count).map(|_| builder.new_register(unit.register())).unzip();
            builder.push(Instruction::Load { results, from, streaming: self.streaming });
            nodes
        });
        nodes
            .unwrap_or_else(|| vec![Node::nothing(unit.register()); count as usize])
            .into_iter()
            .map(Any::new)
            .collect()
    }

    fn emit_store(self, unit: Unit, index: Any, values: &[Any]) {
        with_builder(|builder| {
            let to = self.place(builder, unit, index, true);
            let values = values.iter().map(|value| builder.operand(value.node)).collect();
            builder.push(Instruction::Store { values, to, streaming: self.streaming });
        });
    }
}
