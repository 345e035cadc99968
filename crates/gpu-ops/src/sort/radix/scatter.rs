//! The second half of a pass. A tile is put in order in workgroup memory, so that it leaves in runs of neighbours.

use gpu_core::Result;
use gpu_core::internal::{Any, Grid, Launch, Out, RawTensor};
use gpu_ir::internal::{Type, hint_resident_groups};
use gpu_ir::{Array, Value, Var, barrier, group_id, local_id, subgroup, when};

use super::count::Places;
use super::{Order, Pass, TileShape, Tiles};
use crate::collective::{Lanes, Team};

impl Pass<'_> {
    /// Without a `payload`, positions become it. The last pass has the `original` elements, and writes elements again.
    pub(super) fn scatter(
        &self,
        places: Option<&Places>,
        payload: Option<&RawTensor>,
        outputs: &(RawTensor, RawTensor),
        original: Option<(Order, &RawTensor)>,
    ) -> Result<()> {
        let grid = Grid { groups: self.rows() * self.tiles(), size: self.tile.workgroup };
        let (places, outputs) = (places.map(|it| (&it.of_block, &it.in_block)), (Out(&outputs.0), Out(&outputs.1)));
        // Not knowing that the two are the same, a compiler computes positions and digits again instead of spilling them.
        let (early, late) = (self, self);
        let arguments = (early, late, places, payload, outputs, original);
        let launch = Launch::new(self.keys.runtime(), "radix_scatter", grid, arguments, |arguments| {
            let (early, tiles, places, payload, (keys_out, payload_out), original) = arguments;
            hint_resident_groups(tiles.shape.resident);
            let (row, tile) = tiles.per_row.div_rem(group_id());
            let (positions, block) = (tiles.positions(tile), tiles.per_block.div_rem(tile).0);
            let keys = early.load_keys(row, &early.positions(early.per_row.div_rem(group_id()).1));
            let digit = local_id() % tiles.shape.digits();
            let first_place = match places {
                Some((of_block, in_block)) => {
                    of_block.load(tiles.block_slot(row, block, digit))
                        + in_block.load(tiles.tile_slot(row, tile, digit))
                }
                None => tiles.count_row(row, tile).erase(),
            };

            let load_payload = || match payload {
                Some(payload) => tiles.load(payload, row, &positions),
                None => positions.iter().map(|position| position.erase()).collect(),
            };
            let first = tiles.shape.loads_early.then(load_payload);
            let board = Board::new(&tiles, &keys, keys.iter().map(|&key| early.digit(key)), first_place.assume());
            let payload = first.unwrap_or_else(load_payload);
            let (keys, payload) = (board.reorder(&keys), board.reorder(&payload));

            let (keys_out, payload_out) = (tiles.row(keys_out, row), tiles.row(payload_out, row));
            for ((slot, key), payload) in board.own_slots().zip(keys).zip(payload) {
                let (is_filled, place) = board.place(slot, tiles.digit(key));
                when(is_filled & place.lt(tiles.row_len), || {
                    let written = match original {
                        Some((coder, x)) => {
                            coder.element(key, || tiles.row(x, row).load(payload.cast::<u32>().min(tiles.row_len - 1)))
                        }
                        None => key.bitcast_to(keys_out.ty()),
                    };
                    keys_out.store(place, written);
                    payload_out.store(place, payload.cast_to(payload_out.ty()));
                });
            }
        });
        // SAFETY: loads are clamped to their row, stores are checked against it, and a tile's own counts give each key
        // a slot on the board.
        unsafe { launch.run_unchecked() }
    }
}

/// A tile's slots in workgroup memory, in which the keys of each digit make a run.
///
/// Gaps give each run the alignment that it will have in the row. No subgroup's store then ends in the middle of a
/// sector of memory unless its run does, and writing part of a sector is what a pass spends most on.
struct Board {
    shape: TileShape,
    /// First the subgroups' counters, and then one word of each entry at a time.
    words: Array<u32>,
    /// For each digit: its run's first slot paired with its length, and the run's first place in the row.
    runs: Array<u32>,
    /// Where this invocation's items go, in pairs to save registers.
    slots: Vec<Value<u32>>,
}

impl Board {
    /// `counted` has the keys' digits. `first_place` is where the tile's first key with this invocation's digit goes.
    fn new(tiles: &Tiles, keys: &[Any], counted: impl Iterator<Item = Value<u32>>, first_place: Value<u32>) -> Self {
        let (shape, digits) = (tiles.shape, tiles.shape.digits());
        let subgroups = shape.workgroup / subgroup::size();
        let (words, runs) = (Array::workgroup(shape.slots().max(subgroups * digits)), Array::workgroup(2 * digits));
        let counters = words.skip(subgroup::id() * digits);
        (0..digits).step_by(subgroup::size() as usize).for_each(|first| counters.store(subgroup::lane() + first, 0));
        subgroup::barrier();
        let ranks = in_pairs(counted.map(|digit| take_rank(counters, digit, shape.digit_bits)));
        barrier();

        // Each subgroup's count of a digit becomes its first slot for that digit.
        let column = |digit: Value<u32>| (0..subgroups).map(move |subgroup| digit + subgroup * digits);
        let total = Var::<u32>::new(0u32);
        tiles.for_own_digit(|digit| column(digit).for_each(|counter| total.set(total.get() + words.load(counter))));
        let lower_keys = Team::workgroup().scan(total.get(), 0.into(), |a, b| a + b).before;
        tiles.for_own_digit(|digit| {
            let earliest = lower_keys + digit * (shape.alignment - 1);
            let mut next = earliest + (first_place - earliest) % shape.alignment;
            runs.store_many(digit * 2, &[pair(next, total.get()), first_place]);
            for counter in column(digit) {
                let count = words.load(counter);
                words.store(counter, next);
                next += count;
            }
        });
        barrier();

        let firsts = in_pairs(keys.iter().map(|&key| counters.load(tiles.digit(key))));
        Self {
            shape,
            words,
            runs,
            slots: firsts.into_iter().zip(ranks).map(|(firsts, ranks)| firsts + ranks).collect(),
        }
    }

    fn own_slots(&self) -> impl Iterator<Item = Value<u32>> {
        (0..self.shape.slots()).step_by(self.shape.workgroup as usize).map(|first| local_id() + first)
    }

    /// Takes a value for each of this invocation's items, and gives one for each of its slots.
    fn reorder(&self, values: &[Any]) -> Vec<Any> {
        let format = values[0].ty().into();
        let word = |shift: u32| self.reorder_words(values.iter().map(|value| (value.encode(format) >> shift).cast()));
        let low = word(0).into_iter();
        if values[0].ty().unsigned() == Type::U32 {
            return low.map(|low| low.erase().decode(format)).collect();
        }
        low.zip(word(32))
            .map(|(low, high)| (high.cast::<u64>() << 32 | low.cast::<u64>()).erase().decode(format))
            .collect()
    }

    fn reorder_words(&self, words: impl Iterator<Item = Value<u32>>) -> Vec<Value<u32>> {
        barrier();
        self.slots.iter().flat_map(|&two| unpair(two)).zip(words).for_each(|(slot, word)| self.words.store(slot, word));
        barrier();
        self.own_slots().map(|slot| self.words.load(slot)).collect()
    }

    /// Whether a slot is filled, and its place in the row. A gap is in no run, whatever digit it seems to hold.
    fn place(&self, slot: Value<u32>, digit: Value<u32>) -> (Value<bool>, Value<u32>) {
        let run = self.runs.load_many(digit * 2, 2);
        let [first_slot, len] = unpair(run[0]);
        ((slot - first_slot).lt(len), run[1] + (slot - first_slot))
    }
}

/// Two numbers of 16 bits in a word.
fn pair(low: Value<u32>, high: Value<u32>) -> Value<u32> {
    low | high << 16
}

fn in_pairs(numbers: impl Iterator<Item = Value<u32>>) -> Vec<Value<u32>> {
    Vec::from_iter(numbers).chunks(2).map(|two| pair(two[0], two[two.len() - 1])).collect()
}

fn unpair(word: Value<u32>) -> [Value<u32>; 2] {
    [word & 0xffff, word >> 16]
}

/// The number of the subgroup's earlier keys with this digit. The last lane that has the digit counts them all.
fn take_rank(counters: Array<u32>, digit: Value<u32>, bits: u32) -> Value<u32> {
    let peers = Lanes::agreeing_on(digit, bits);
    let rank = counters.load(digit) + peers.earlier().count();
    subgroup::barrier();
    when(subgroup::lane().eq(peers.last()), || counters.store(digit, rank + 1));
    subgroup::barrier();
    rank
}
