//! The plans that suit a device and a problem, in the order in which they are tried.

use std::iter::successors;

use gpu_core::internal::{RawTensor, knob};
use gpu_core::{DeviceKind, Target};
use gpu_ir::internal::Dyn;
use gpu_ir::matrix::{Engine, SHARED_COLUMNS, SHARERS};

use super::plan::{GRAIN, Pass, Plan, Staging, WIDEST_WHOLE_ROW};
use super::problem::Problem;

/// A software driver's matrices are slower than its multiply-adds. The knob `matmul_cores` forces them.
pub(super) fn engine_for(x: &RawTensor) -> Engine<Dyn> {
    let (info, accuracy) = (x.runtime().info(), x.runtime().matmul_precision().accuracy());
    let mut target = info.target.clone();
    if info.kind == DeviceKind::Software && knob("matmul_cores").is_none() {
        target.matrix_units.clear();
    }
    Engine::of(&target, x.dtype().format(), accuracy)
}

pub(super) fn is_cramped(engine: Engine<Dyn>, target: &Target) -> bool {
    !engine.is_native() && target.has_few_registers()
}

/// Plans without their widths, the best first, each with the workgroup memory that it may take.
pub(super) fn choices(problem: &Problem, pass: Pass, engine: Engine<Dyn>, memory: u32) -> Vec<(Plan, u32)> {
    let target = problem.q.runtime().target();
    let most = (128 / engine.lanes()).clamp(4, 64).min(target.max_workgroup_size / engine.lanes());
    let shapes = block_shapes(problem, pass, engine, most);
    let mut choices =
        [sharing_choices(problem, pass, engine, memory), holding_choices(problem, pass, engine, memory)].concat();
    let mut offer = |bytes, fewest_subgroups: u32, least_block, stagings: &[Staging]| {
        for subgroups in successors(Some(most), |&count| (count > fewest_subgroups.max(1)).then_some(count / 2)) {
            for &(rows, block) in shapes.iter().filter(|&&(_, block)| block >= least_block) {
                let plan = |staging| Plan::plain(engine, pass, subgroups, (rows, block), staging);
                choices.extend(stagings.iter().map(|&staging| (plan(staging), bytes)));
            }
        }
    };
    if problem.k.shape()[3].max(problem.v.shape()[3]) <= WIDEST_WHOLE_ROW {
        let whole: &[_] = if target.async_copies { &[Staging::Ahead, Staging::InTurn] } else { &[Staging::InTurn] };
        // Where a workgroup could have all of a compute unit's memory, two should fit.
        if memory > 64 << 10 {
            offer(memory / 2 - 1024, most, 2 * GRAIN, whole);
        }
        offer(memory, most / 2, GRAIN, whole);
    }
    offer(memory, 1, GRAIN, &[Staging::InPieces]);
    choices
}

/// Those of a device whose subgroups share products.
fn sharing_choices(problem: &Problem, pass: Pass, engine: Engine<Dyn>, memory: u32) -> Vec<(Plan, u32)> {
    let fills_tiles =
        |x: &RawTensor| x.shape()[3].next_multiple_of(GRAIN as usize).is_multiple_of(SHARED_COLUMNS as usize);
    let [length, others] = lengths(problem, pass);
    if !engine.shares_on(problem.q.runtime().target())
        || length <= GRAIN as usize
        || ![&problem.k, &problem.v].into_iter().all(fills_tiles)
    {
        return Vec::new();
    }
    let choice = |teams: u32, block, resident_groups| {
        let plan = Plan::plain(engine, pass, teams * SHARERS, (GRAIN, block), Staging::Ahead);
        (Plan { shares: true, resident_groups, ..plan }, (memory / resident_groups).saturating_sub(1024))
    };
    let large =
        (pass == Pass::Forward && is_tall(problem, pass, length.min(others) >= 1024)).then(|| choice(2, 128, 1));
    [choice(1, 64, 3)].into_iter().chain(large).chain([choice(1, 64, 2)]).collect()
}

/// Those of a device with registers to spare, and so little workgroup memory that it limits the resident subgroups.
fn holding_choices(problem: &Problem, pass: Pass, engine: Engine<Dyn>, memory: u32) -> Vec<(Plan, u32)> {
    let (target, length) = (problem.q.runtime().target(), lengths(problem, pass)[0]);
    if !engine.is_opaque() || target.registers <= 128 {
        return Vec::new();
    }
    let choice = |subgroups, block, bytes: u32| {
        (
            Plan { holds_own: true, ..Plan::plain(engine, pass, subgroups, (GRAIN, block), Staging::InTurn) },
            bytes.min(memory),
        )
    };
    if pass != Pass::Forward {
        return vec![choice(4, 32, 31 << 10)];
    }
    let fills = |&subgroups: &u32| is_tall(problem, pass, length >= (2 * subgroups * GRAIN) as usize);
    [12, 8].into_iter().filter(fills).map(|subgroups| choice(subgroups, 64, memory)).collect()
}

/// Of the own side and of the other.
fn lengths(problem: &Problem, pass: Pass) -> [usize; 2] {
    let sides = if pass == Pass::ByKeys { [&problem.k, &problem.q] } else { [&problem.q, &problem.k] };
    sides.map(|x| x.shape()[2])
}

/// Whether workgroups get many rows: the sequences are long, and enough to fill the device even so.
fn is_tall(problem: &Problem, pass: Pass, is_long: bool) -> bool {
    let own = if pass == Pass::ByKeys { &problem.k } else { &problem.q };
    let groups = own.shape()[0] * own.shape()[1] * own.shape()[2].div_ceil(128);
    knob("attention_tall")
        .map_or(is_long && groups >= own.runtime().info().compute_units as usize, |wanted| wanted != 0)
}

/// A subgroup's rows and a block's, the best first. More rows use each factor more often once it is in registers.
fn block_shapes(problem: &Problem, pass: Pass, engine: Engine<Dyn>, subgroups: u32) -> Vec<(u32, u32)> {
    let ([length, others], least) = (lengths(problem, pass), engine.shape()[0]);
    let is_cramped = is_cramped(engine, problem.q.runtime().target());
    let is_tall = !is_cramped && is_tall(problem, pass, length > (subgroups * least) as usize);
    let longest = match others {
        // Without a matrix unit, each term is instructions of its own.
        _ if is_cramped => GRAIN,
        _ if !engine.is_native() => 32,
        ..=32 => 32,
        _ if problem.causal || others.next_multiple_of(128) > others + others / 16 => 64,
        _ => 128,
    };
    let blocks = [128, 64, 32, GRAIN].into_iter().filter(|&block| (longest.min(32)..=longest).contains(&block));
    let rows = [2 * least, least].into_iter().skip(usize::from(!is_tall));
    rows.flat_map(|rows| blocks.clone().map(move |block| (rows, block))).chain([(least, GRAIN)]).collect()
}
