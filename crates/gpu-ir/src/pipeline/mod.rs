//! Kernels whose subgroups have roles: some move tiles with a copy engine, others multiply them in the background, and
//! signals pass the tiles from role to role. Only Hopper has this, and only unchecked kernels may use it.

pub(crate) mod instruction;

use self::instruction::{BoxMap, MAX_MAPS, PipelineStep, TeamFactor};
use crate::builder::{Builder, with_builder};
use crate::code::{Factor, MatrixStep, Memory, Operand, Place, SwizzledFactor, Type, Unit};
use crate::kind::{Dyn, Kind};
use crate::matrix::{compute, take_step};
use crate::{Array, Value, Var};

fn step(make: impl FnOnce(&mut Builder) -> PipelineStep) {
    take_step(|builder| {
        if !builder.target.pipelines || builder.checked {
            builder.lacks("pipelines");
        }
        MatrixStep::Pipeline(make(builder))
    });
}

/// The place of an array's element 0.
fn start_of<T: Kind>(array: Array<T>) -> impl Fn(&mut Builder) -> Place {
    let position = array.position(0u32);
    move |builder| array.place(builder, Unit::Word(array.ty().unsigned()), position, false)
}

fn operands<const N: usize>(builder: &mut Builder, values: [Value<u32>; N]) -> [Operand; N] {
    values.map(|value| builder.operand(value.node))
}

/// Makes clusters of so many neighbouring workgroups, if that is more than one. The launch has a whole number of them.
pub fn set_cluster_size(size: u32) {
    with_builder(|builder| builder.kernel.cluster_size = (size > 1).then_some(size));
}

/// Waits for the whole cluster, which then sees the signals that have been [prepared](Signal::prepare).
pub fn begin() {
    step(|_| PipelineStep::Begin);
}

/// Gives each invocation of four neighbouring subgroups so many registers: more than it has, or fewer. To get more, it
/// waits for others to give them up.
pub fn set_registers(count: u32, grows: bool) {
    step(|_| PipelineStep::SetRegisters { count, grows });
}

/// Arrives at one of the gates 1 to 15, which opens once so many invocations have.
pub fn pass_gate(number: Value<u32>, invocations: u32, waits: bool) {
    step(|builder| PipelineStep::Gate { number: builder.operand(number.node), invocations, waits });
}

/// Lets copies and products see what this invocation has written to workgroup memory.
pub fn show_writes() {
    step(|_| PipelineStep::ShowWrites);
}

/// Element 0 of a workgroup array, as something that happens again and again: each time that enough have arrived, and
/// all the bytes that are expected have landed.
#[derive(Clone, Copy, Debug)]
pub struct Signal(pub Array<u64>);

impl Signal {
    /// One invocation does this, before the pipeline [`begin`]s.
    pub fn prepare(self, arrivals: u32) {
        let signal = start_of(self.0);
        step(|builder| PipelineStep::Prepare { signal: signal(builder), arrivals });
    }

    /// In the workgroup that has this place in the cluster, or else in this one.
    pub fn arrive(self, workgroup: Option<Value<u32>>) {
        let signal = start_of(self.0);
        step(|builder| PipelineStep::Arrive {
            signal: signal(builder),
            workgroup: workgroup.map(|place| builder.operand(place.node)),
        });
    }

    /// Arrives, and announces so many bytes of [loads](Map::load).
    pub fn expect(self, bytes: u32) {
        let signal = start_of(self.0);
        step(|builder| PipelineStep::Expect { signal: signal(builder), bytes });
    }

    /// Waits while the number of times that it has happened has this parity. After four seconds the launch fails.
    pub fn wait(self, parity: Value<u32>) {
        let signal = start_of(self.0);
        step(|builder| PipelineStep::Await { signal: signal(builder), parity: builder.operand(parity.node) });
    }
}

/// A [`BoxMap`] of the kernel being built.
#[derive(Clone, Copy, Debug)]
pub struct Map(u32);

impl Map {
    /// The tensor, its sizes and its strides are arguments of the kernel, as they stand.
    pub fn new(
        tensor: Array<Dyn>,
        sizes: [Value<usize>; 3],
        strides: [Value<usize>; 2],
        lines: u32,
        rounds: bool,
    ) -> Self {
        let start = tensor.position(0usize);
        let declared = with_builder(|builder| {
            let mut position = |node| builder.argument_position(node);
            let ([start], sizes, strides) = (
                [position(start.node)],
                sizes.map(|size| position(size.node)),
                strides.map(|step| position(step.node)),
            );
            let (
                Memory::Buffer(buffer),
                Some(start),
                [Some(x), Some(y), Some(z)],
                [Some(line), Some(matrix)],
                ..MAX_MAPS,
            ) = (tensor.memory, start, sizes, strides, builder.kernel.maps.len())
            else {
                builder.fail(format!("a kernel has at most {MAX_MAPS} maps, and they are made of its arguments"));
                return 0;
            };
            let (element_bytes, sizes, strides) = (tensor.format().bytes(), [x, y, z], [line, matrix]);
            builder.kernel.maps.push(BoxMap { buffer, element_bytes, rounds, lines, start, sizes, strides });
            builder.kernel.maps.len() as u32 - 1
        });
        Self(declared.unwrap_or(0))
    }

    /// Starts to copy a box, to the same place and signal in each of the cluster's first `sharers`, or if that is 1 in
    /// this workgroup.
    pub fn load(self, corner: [Value<u32>; 3], to: Array<u32>, signal: Signal, sharers: u32) {
        let (to, signal) = (start_of(to), start_of(signal.0));
        step(|builder| {
            let (corner, to, signal) = (operands(builder, corner), to(builder), signal(builder));
            PipelineStep::Load { map: self.0, corner, to, signal, sharers }
        });
    }

    /// Starts to copy a box out of workgroup memory.
    pub fn store(self, corner: [Value<u32>; 3], from: Array<u32>) {
        let from = start_of(from);
        step(|builder| {
            if let Some(map) = builder.kernel.maps.get(self.0 as usize) {
                builder.kernel.buffers[map.buffer as usize].written = true;
            }
            PipelineStep::Store { map: self.0, corner: operands(builder, corner), from: from(builder) }
        });
    }
}

/// Waits until all but so many of this invocation's latest [stores](Map::store) have read their boxes.
pub fn await_stores(in_flight: u32) {
    step(|_| PipelineStep::AwaitStores(in_flight));
}

/// A [`TeamFactor`] of the kernel being built.
#[derive(Clone, Debug)]
pub struct Slice(Option<TeamFactor>);

impl Slice {
    /// Of a left factor in registers.
    pub fn held(values: &[Value<Dyn>]) -> Self {
        Self(with_builder(|builder| TeamFactor::Held(values.iter().map(|value| builder.operand(value.node)).collect())))
    }

    /// One of the four in the boxes that start at an array's element 0. Boxes that lie across the terms are square.
    pub fn shared(boxes: Array<u32>, along_terms: bool, slice: u32) -> Self {
        let start = start_of(boxes);
        let description = compute(Type::U64, 1, |builder, results| {
            let factor = SwizzledFactor { start: start(builder), block_words: 64 * 32, along_terms };
            MatrixStep::Pipeline(PipelineStep::Describe { result: results[0], factor, slice })
        });
        Self(with_builder(|builder| TeamFactor::Shared {
            description: builder.operand(description[0].node),
            along_terms,
        }))
    }
}

/// Starts the products of left and right slices, which four neighbouring subgroups make together, 16 rows each. Their
/// total replaces the sums unless it `adds`. Nothing else may touch the sums before [`await_products`].
pub fn multiply<'a>(factor: Factor, terms: impl IntoIterator<Item = [&'a Slice; 2]>, sums: &[Var<Dyn>], adds: bool) {
    let terms = terms.into_iter().filter_map(|[left, right]| Some([left.0.clone()?, right.0.clone()?])).collect();
    step(|builder| {
        let sums = sums.iter().map(|sum| builder.variable(sum.handle().node)).collect();
        PipelineStep::Multiply { factor, terms, sums, adds }
    });
}

/// Waits for all but so many of the latest calls of [`multiply`].
pub fn await_products(in_flight: u32) {
    step(|_| PipelineStep::AwaitProducts(in_flight));
}

/// Four blocks of eight rows of 16 bytes, as [`MatrixStep::LoadBlocks`] reads them. Each lane's row is at element 0.
pub fn load_blocks(row: Array<u32>) -> Vec<Value<Dyn>> {
    let row = start_of(row);
    compute(Type::U32, 4, |builder, results| MatrixStep::LoadBlocks { results, row: row(builder), transposed: false })
}

/// Two values as 16-bit floats in one word.
pub fn pack(factor: Factor, pair: [Value<Dyn>; 2]) -> Value<u32> {
    let packed = compute(Type::U32, 1, |builder, results| {
        let [low, high] = pair.map(|value| builder.operand(value.node));
        MatrixStep::Pack { result: results[0], factor, low, high }
    });
    packed[0].assume()
}
