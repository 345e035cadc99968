//! What the three kernels share. For each block of the other side, a subgroup multiplies its own rows by the block's,
//! makes weights of the products, and adds the block's rows to its sums by those weights.

use gpu_core::Result;
use gpu_core::internal::{Any, AnyArray, Argument, Binder, Const, Divider, Divisor, Grid, RawTensor, Tracer};
use gpu_ir::internal::{Dyn, hint_resident_groups};
use gpu_ir::matrix::{Elements, Fetch, Left, SHARERS, Sums, Tile, await_fetches};
use gpu_ir::{Array, Value, Var, barrier, exit_if, for_range, group_id, local_id, subgroup, when};

use super::operand::{Heads, Matrix, Operand, is_aligned};
use super::plan::{GRAIN, Pass, Plan, Staging};
use super::problem::Problem;

/// Causal blocks differ in their work. The heaviest of so many heads go first, while the heads' rows share the cache.
const HEADS_IN_A_BAND: usize = 16;

type Size = Value<usize>;

/// One launch, as the host sees it.
pub(super) struct Sweep<'a> {
    plan: Plan,
    slices: usize,
    causal: bool,
    own: Vec<&'a RawTensor>,
    others: [&'a RawTensor; 2],
    results: &'a [RawTensor],
}

impl<'a> Sweep<'a> {
    /// `grad` is the gradient by attention's result, for a backward pass. There is a result for each operand that the
    /// pass sums, with the own side's rows and that operand's width.
    pub fn new(
        problem: &'a Problem,
        pass: Pass,
        grad: Option<&'a RawTensor>,
        results: &'a [RawTensor],
    ) -> Result<Self> {
        let ((plan, slices), Problem { q, k, v, .. }) = (Plan::new(problem, pass)?, problem);
        let (own, others) = match grad {
            Some(grad) if pass == Pass::ByKeys => (vec![k, v], [q, grad]),
            _ => (std::iter::once(q).chain(grad).collect(), [k, v]),
        };
        Ok(Self { plan, slices, causal: problem.causal, own, others, results })
    }

    pub fn grid(&self) -> Grid {
        let groups = self.all_heads().next_multiple_of(self.band()) * self.own_blocks() * self.slices;
        Grid { groups, size: self.plan.workgroup_size() }
    }

    fn all_heads(&self) -> usize {
        self.own[0].shape()[0] * self.own[0].shape()[1]
    }

    fn band(&self) -> usize {
        if self.causal { HEADS_IN_A_BAND.min(self.all_heads()) } else { 1 }
    }

    fn own_blocks(&self) -> usize {
        self.own[0].shape()[2].div_ceil(self.plan.all_rows() as usize)
    }

    fn parts(&self) -> impl Argument<Traced = Parts> {
        let aligned = self.own.iter().chain(&self.others).all(|x| is_aligned(x));
        let heads = [self.own[0], self.others[0]].map(|x| x.shape()[1]);
        let sharing = heads[0].max(heads[1]) / heads[0].min(heads[1]);
        let divisors = [self.slices, self.band(), self.own_blocks(), heads[0], sharing].map(Divisor).to_vec();
        let inputs = |list: &[&'a RawTensor]| list.iter().map(|x| Operand::input(x)).collect::<Vec<_>>();
        let operands =
            vec![inputs(&self.own), inputs(&self.others), self.results.iter().map(Operand::output).collect()];
        (Const((self.plan, self.causal, aligned)), divisors, self.all_heads(), operands)
    }
}

type Parts = ((Plan, bool, bool), Vec<Divider>, Size, Vec<Vec<Heads>>);

impl Argument for Sweep<'_> {
    type Traced = Team;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.parts().bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Team {
        let ((plan, causal, aligned), dividers, all_heads, operands) = self.parts().trace(tracer);
        let [slices, band, own_blocks, heads, sharing] = dividers[..] else { unreachable!("`parts` gives five") };
        plan.engine.enter();
        if plan.resident_groups > 1 {
            hint_resident_groups(plan.resident_groups);
        }
        let (rest, slice) = slices.div_rem(group_id());
        let (rest, within_band) = band.div_rem(rest);
        let (bands, block) = own_blocks.div_rem(rest);
        let number = bands * band.size + within_band;
        exit_if(number.ge(all_heads));
        let block = if causal && plan.pass != Pass::ByKeys { own_blocks.size - 1 - block } else { block };
        let ((batch, head), top) = (heads.div_rem(number), block * plan.all_rows());
        let own = |list: &[Heads]| list.iter().map(|heads| heads.at(batch, head)).collect();
        Team {
            plan,
            causal,
            aligned,
            batch,
            head,
            heads: heads.size,
            sharing,
            slice,
            top,
            first_row: top + subgroup::id() * plan.rows,
            own: own(&operands[0]),
            others: [operands[1][0], operands[1][1]],
            results: own(&operands[2]),
            sums: new_sums(plan),
        }
    }
}

/// A workgroup's share of a [`Sweep`].
pub(super) struct Team {
    pub plan: Plan,
    pub causal: bool,
    aligned: bool,
    pub batch: Size,
    /// Of the own side, which has `heads`.
    pub head: Size,
    heads: Size,
    /// How many heads of the queries share one of the keys.
    sharing: Divider,
    /// Which columns of the results it computes.
    pub slice: Size,
    /// The workgroup's first own row, and the subgroup's.
    top: Size,
    pub first_row: Size,
    own: Vec<Matrix>,
    others: [Heads; 2],
    results: Vec<Matrix>,
    pub sums: Vec<Sums<Dyn>>,
}

/// One block, as a subgroup meets it.
pub(super) struct Step {
    /// That of the queries.
    pub head: Size,
    /// The block's first row, which is the first column of the products.
    pub first: Size,
    pub products: Vec<Elements<Dyn>>,
    /// Each array's note for each of the lane's columns.
    pub notes: Vec<Vec<Any>>,
}

/// The workgroup's memory.
struct Stage {
    /// Its own rows, or a piece of them and one of the block.
    own: Vec<Tile<Dyn>>,
    /// In place of those, each grain of the subgroup's rows.
    held: Vec<Vec<Left<Dyn>>>,
    others: [Option<Tile<Dyn>>; 2],
    notes: Vec<AnyArray>,
}

/// The other side of one head.
struct Other<'a> {
    query_head: Size,
    matrices: [Matrix; 2],
    notes: &'a [AnyArray],
}

impl Team {
    /// The lengths of the own side and of the other.
    pub fn lengths(&self) -> [Size; 2] {
        [self.own[0].size[0], self.others[0].first.size[0]]
    }

    /// The same share with new sums, for one turn of a loop. `varying` is anything that the loop changes.
    pub fn anew(&self, varying: Value<bool>) -> Self {
        // A zero that changes, for all that a compiler knows, keeps it from holding the results' addresses in registers.
        let zero: Size = if self.plan.is_cramped { (varying & self.lengths()[0].eq(0)).cast() } else { 0.into() };
        let [top, first_row, slice] = [self.top, self.first_row, self.slice].map(|place| place + zero);
        let (own, results) = (self.own.clone(), self.results.clone());
        Self { top, first_row, slice, own, results, sums: new_sums(self.plan), ..*self }
    }

    /// The lane's own rows, which may lie past the end.
    pub fn rows(&self) -> Vec<Size> {
        self.plan.engine.own_rows(self.plan.rows).into_iter().map(|row| self.first_row + row).collect()
    }

    /// Where the own head starts in a contiguous tensor with one element for each own row.
    pub fn start_of_notes(&self) -> Size {
        (self.batch * self.heads + self.head) * self.lengths()[0]
    }

    /// Goes through the blocks. `weigh` gives the weights for each of the sums. `notes` are contiguous tensors with one
    /// element for each query, for a pass by keys. Gives workgroup memory that is free after a barrier.
    pub fn run(&self, notes: &[AnyArray], weigh: impl Fn(&Step) -> Vec<Elements<Dyn>>) -> AnyArray {
        let (plan, stage) = (self.plan, self.stage(notes));
        let memory = stage.others.iter().flatten().next().expect("every pass sums over the other side").memory();
        let matrices = |head| self.others.map(|heads| heads.at(self.batch, head));
        if plan.pass != Pass::ByKeys {
            let matrices = matrices(self.sharing.div_rem(self.head).0);
            self.through(&stage, &Other { query_head: self.head, matrices, notes }, &weigh);
            return memory;
        }
        let (sharing, length) = (self.sharing.size, self.lengths()[1]);
        for_range(self.head * sharing, (self.head + 1) * sharing, 1, |query_head: Size| {
            let start = (self.batch * self.heads * sharing + query_head) * length;
            let notes: Vec<_> = notes.iter().map(|notes| notes.skip(start)).collect();
            self.through(&stage, &Other { query_head, matrices: matrices(query_head), notes: &notes }, &weigh);
            barrier();
        });
        memory
    }

    /// Writes the results, each as a function of a sum and the position of its row among the lane's.
    pub fn store(&self, result: usize, finish: impl Fn(Any, usize) -> Any) -> Elements<Dyn> {
        let left = self.slice * self.plan.slice[self.plan.pass.summed()[result]];
        let elements = self.sums[result].elements().map(|sum, row, _| finish(sum, row));
        self.results[result].below(self.first_row).right_of(left).store(&elements, self.aligned);
        elements
    }

    /// Declares the memory, and brings the own rows.
    fn stage(&self, notes: &[AnyArray]) -> Stage {
        let (plan @ Plan { engine, terms, staged, .. }, rows) = (self.plan, self.plan.staged_rows());
        let notes = notes.iter().map(|notes| Array::workgroup_of(notes.ty(), rows)).collect();
        let tile =
            |rows, columns| if plan.shares { engine.shared_tile(rows, columns) } else { engine.tile(rows, columns) };
        let fetch_own = |i: usize, tile| self.own[i].below(self.top).fetch_into(tile, self.aligned);
        if plan.holds_own {
            let common = tile(plan.common_tile()[0], plan.common_tile()[1]);
            let hold = |i: usize| {
                fetch_own(i, common.part(0, 0, plan.all_rows(), terms[i]));
                await_fetches(0);
                barrier();
                let grains = self.grains(common, terms[i]);
                barrier();
                grains
            };
            let others = [0, 1].map(|i| Some(common.part(i * rows, 0, rows, staged[i as usize])));
            return Stage { own: Vec::new(), held: (0..self.own.len()).map(hold).collect(), others, notes };
        }
        let own = if plan.staging == Staging::InPieces {
            vec![engine.tile(plan.all_rows(), GRAIN), engine.tile(plan.block, GRAIN)]
        } else {
            let tiles: Vec<_> = (0..self.own.len()).map(|i| engine.tile(plan.all_rows(), terms[i])).collect();
            tiles.iter().enumerate().for_each(|(i, &tile)| fetch_own(i, tile));
            tiles
        };
        Stage { own, held: Vec::new(), others: staged.map(|columns| (columns > 0).then(|| tile(rows, columns))), notes }
    }

    /// The subgroup's rows of a tile that has the workgroup's.
    fn grains(&self, own: Tile<Dyn>, terms: u32) -> Vec<Left<Dyn>> {
        let grain = |term| own.part(subgroup::id() * self.plan.rows, term, self.plan.rows, GRAIN).left();
        (0..terms).step_by(GRAIN as usize).map(grain).collect()
    }

    fn through(&self, stage: &Stage, other: &Other<'_>, weigh: &dyn Fn(&Step) -> Vec<Elements<Dyn>>) {
        let (Plan { block, staging, pass, .. }, length) = (self.plan, self.lengths()[1]);
        let (start, end) = match (self.causal, pass) {
            (false, _) => (0.into(), length),
            (true, Pass::ByKeys) => (self.top, length),
            (true, _) => (0.into(), length.min(self.top + self.plan.all_rows())),
        };
        let work = |first, place, products: &dyn Fn() -> Vec<Elements<Dyn>>| {
            when(self.has_work(first), || {
                let products = products();
                let notes = stage.notes.iter().map(|notes| of_columns(notes.skip(place), &products[0])).collect();
                self.add(
                    stage,
                    place,
                    length - first,
                    &weigh(&Step { head: other.query_head, first, products, notes }),
                );
            });
        };
        let fetch_all = |first, place| {
            self.fetch(stage, other, first, place);
            self.keep_notes(stage, self.load_notes(other, first), place);
        };
        if staging == Staging::Ahead {
            fetch_all(start, 0.into());
            let turn = Var::new(0u32);
            for_range(start, end, block, |first: Size| {
                await_fetches(0);
                barrier();
                let (place, next_place, next) = (turn.get(), block - turn.get(), first + block);
                let fetch_if =
                    |now: Value<bool>| when(now & next.lt(end), || self.fetch(stage, other, next, next_place));
                // One team multiplies first and the other copies first, so they need the tensor cores at different times.
                let is_staggered = self.plan.shares && self.plan.subgroups > SHARERS;
                let leads = is_staggered.then(|| subgroup::id().lt(SHARERS) & self.has_work(first));
                fetch_if(leads.map_or(true.into(), |leads| !leads));
                let notes = self.load_notes(other, next);
                work(first, place, &|| {
                    let products = self.products(stage, place);
                    leads.into_iter().for_each(fetch_if);
                    products
                });
                self.keep_notes(stage, notes, next_place);
                turn.set(next_place);
            });
        } else {
            for_range(start, end, block, |first: Size| {
                // A zero that changes, for all that a compiler knows, keeps it from holding every address in a register.
                let place = if self.plan.is_cramped { (first / length).cast() } else { 0.into() };
                let pieced =
                    (staging == Staging::InPieces).then(|| self.products_in_pieces(stage, other, first, place));
                barrier();
                fetch_all(first, place);
                await_fetches(0);
                barrier();
                work(first, place, &|| pieced.clone().unwrap_or_else(|| self.products(stage, place)));
            });
        }
        await_fetches(0);
    }

    /// False where none of the rows that keep in step with the subgroup's is real and sees any of the block.
    fn has_work(&self, first: Size) -> Value<bool> {
        let rows = self.plan.rows_in_step();
        let first_row = self.top + subgroup::id() / (rows / self.plan.rows) * rows;
        let is_real = first_row.lt(self.lengths()[0]);
        match (self.causal, self.plan.pass) {
            (false, _) => is_real,
            (true, Pass::ByKeys) => is_real & first_row.lt(first + self.plan.block),
            (true, _) => is_real & first.lt(first_row + rows),
        }
    }

    /// Begins to copy the block from row `first` to the row `place` of the other side's tiles.
    fn fetch(&self, stage: &Stage, other: &Other<'_>, first: Size, place: Value<u32>) {
        let Plan { block, staged, slice, staging, .. } = self.plan;
        let begin = |i: usize| {
            let (tile, rows) = (stage.others[i]?.part(place, 0, block, staged[i]), other.matrices[i].below(first));
            let part = if staging == Staging::InPieces { rows.right_of(self.slice * slice[i]) } else { rows };
            Some(tile.fetch(part.array, part.strides, part.size, self.aligned))
        };
        Vec::from_iter((0..2).filter_map(begin)).into_iter().for_each(Fetch::finish);
    }

    /// The places in a block whose notes this invocation brings. Some may lie past the block.
    fn note_places(&self) -> Vec<Value<u32>> {
        (0..self.plan.block).step_by(self.plan.workgroup_size() as usize).map(|start| local_id() + start).collect()
    }

    fn load_notes(&self, other: &Other<'_>, first: Size) -> Vec<Vec<Any>> {
        let row = |place: Value<u32>| (first + place % self.plan.block).min(self.lengths()[1] - 1);
        let load = |notes: &AnyArray| self.note_places().into_iter().map(|place| notes.load(row(place))).collect();
        other.notes.iter().map(load).collect()
    }

    fn keep_notes(&self, stage: &Stage, loaded: Vec<Vec<Any>>, start: Value<u32>) {
        for (notes, loaded) in stage.notes.iter().zip(loaded) {
            for (place, note) in self.note_places().into_iter().zip(loaded) {
                when(place.lt(self.plan.block), || notes.store(start + place, note));
            }
        }
    }

    fn products(&self, stage: &Stage, place: Value<u32>) -> Vec<Elements<Dyn>> {
        let Plan { engine, pass, rows, block, terms, shares, .. } = self.plan;
        let product = |(i, other): (usize, &Tile<Dyn>)| {
            let (sums, of_other) =
                (engine.zeros(rows, block), |term: Value<u32>| other.part(place, term, block, GRAIN));
            if shares {
                let grains = self.grains(stage.own[i], terms[i]);
                sums.take_shared_product(&grains, other.part(place, 0, block, terms[i]).transposed(), false);
                return sums.elements();
            }
            let add = |term: Value<u32>| self.add_grain(&sums, stage.own[i], of_other(term), term);
            let starts = (0..terms[i]).step_by(GRAIN as usize).map(Value::from);
            match stage.held.get(i) {
                Some(held) => starts.zip(held).for_each(|(term, left)| self.add_terms(&sums, left, of_other(term))),
                None if engine.is_native() => starts.for_each(add),
                None if self.plan.is_cramped => self.add_in_steps(
                    &sums,
                    stage.own[i],
                    other.part(place, 0, block, terms[i]),
                    [0.into(), self.own[i].size[1]],
                ),
                None => for_range(0u32, terms[i], GRAIN, add),
            }
            sums.elements()
        };
        stage.others.iter().flatten().take(pass.products()).enumerate().map(product).collect()
    }

    fn products_in_pieces(
        &self,
        stage: &Stage,
        other: &Other<'_>,
        first: Size,
        place: Value<u32>,
    ) -> Vec<Elements<Dyn>> {
        let tiles = [0, 1].map(|i| stage.own[i].part(place, 0, stage.own[i].size()[0], GRAIN));
        let product = |(own, other): (&Matrix, Matrix)| {
            let sums = self.plan.engine.zeros(self.plan.rows, self.plan.block);
            for_range(0usize, own.size[1], GRAIN, |term: Size| {
                barrier();
                own.below(self.top + place).right_of(term).fetch_into(tiles[0], self.aligned);
                other.below(first).right_of(term).fetch_into(tiles[1], self.aligned);
                await_fetches(0);
                barrier();
                if self.plan.is_cramped {
                    self.add_in_steps(&sums, tiles[0], tiles[1], [term, own.size[1].min(term + GRAIN)]);
                } else {
                    self.add_grain(&sums, tiles[0], tiles[1], 0.into());
                }
            });
            sums.elements()
        };
        self.own.iter().zip(other.matrices).map(product).collect()
    }

    /// Adds the products of a grain of the subgroup's rows, from column `term` on, with a grain of the block's.
    fn add_grain(&self, sums: &Sums<Dyn>, own: Tile<Dyn>, other: Tile<Dyn>, term: Value<u32>) {
        let Plan { rows, block, .. } = self.plan;
        let (own, terms) = (own.part(subgroup::id() * rows, term, rows, GRAIN), self.terms_at_once());
        for term in (0..GRAIN).step_by(terms as usize) {
            self.add_terms(sums, &own.part(0, term, rows, terms).left(), other.part(0, term, block, terms));
        }
    }

    /// Adds the products of some columns of the subgroup's rows and the block's, in a loop of unknown length. The tiles
    /// hold all the columns, or the grain that these lie in.
    fn add_in_steps(&self, sums: &Sums<Dyn>, own: Tile<Dyn>, other: Tile<Dyn>, [start, end]: [Size; 2]) {
        let (Plan { rows, block, staging, .. }, terms) = (self.plan, self.terms_at_once());
        for_range(start.cast::<u32>(), end.cast::<u32>(), terms, |term: Value<u32>| {
            let term = if staging == Staging::InPieces { term % GRAIN } else { term };
            let left = own.part(subgroup::id() * rows, term, rows, terms).left();
            self.add_terms(sums, &left, other.part(0, term, block, terms));
        });
    }

    fn add_terms(&self, sums: &Sums<Dyn>, left: &Left<Dyn>, other: Tile<Dyn>) {
        for first in (0..self.plan.block).step_by(GRAIN as usize) {
            let right = other.part(first, 0, GRAIN, other.size()[1]).transposed().right();
            sums.part(0, first, self.plan.rows, GRAIN).add_product(left, &right);
        }
    }

    /// The other side has `rest` rows from the block's first on.
    fn add(&self, stage: &Stage, place: Value<u32>, rest: Size, weights: &[Elements<Dyn>]) {
        let Plan { pass, rows, block, slice, staged, .. } = self.plan;
        let terms = self.terms_at_once();
        for ((sums, weights), &i) in self.sums.iter().zip(weights).zip(pass.summed()) {
            let Some(tile) = stage.others[i] else { continue };
            let left_edge = if staged[i] > slice[i] { self.slice.cast::<u32>() * slice[i] } else { 0.into() };
            let tile = tile.part(place, left_edge, block, slice[i]);
            if self.plan.shares {
                sums.take_shared_product(&[weights.to_left()], tile, true);
                continue;
            }
            for term in (0..block).step_by(terms as usize) {
                let left = weights.columns_to_left(term..term + terms);
                for first in (0..slice[i]).step_by(GRAIN as usize) {
                    let right = tile.part(term, first, terms, GRAIN);
                    let add = || sums.part(0, first, rows, GRAIN).add_product(&left, &right.right());
                    let is_real = || rest.gt(term) & self.others[i].first.size[1].gt(first);
                    if self.plan.is_cramped { when(is_real(), add) } else { add() }
                }
            }
        }
    }

    /// Without a matrix unit, each lane holds all the terms of its rows and columns.
    fn terms_at_once(&self) -> u32 {
        if self.plan.engine.is_native() { GRAIN } else { self.plan.engine.shape()[2] }
    }
}

fn new_sums(plan: Plan) -> Vec<Sums<Dyn>> {
    plan.pass.summed().iter().map(|&i| plan.engine.zeros(plan.rows, plan.slice[i])).collect()
}

/// The elements of an array at each of the lane's columns.
fn of_columns(array: AnyArray, like: &Elements<Dyn>) -> Vec<Any> {
    like.columns().into_iter().step_by(like.run() as usize).flat_map(|at| array.load_many(at, like.run())).collect()
}
