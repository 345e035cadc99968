//! Atomic accesses, a lane at a time.

use bytemuck::{Pod, cast};
use fearless_simd::Level;
use gpu_ir::code::Atomic;

use crate::POISON;
use crate::access::{Access, Element, Window};
use crate::arithmetic::typed;
use crate::machine::Operation;
use crate::moves::load;
use crate::registers::Slot;

/// `slots` are the result, the value, and what a compare-exchange expects.
pub fn operation(level: Level, access: Access, op: Atomic, slots: [Slot; 3]) -> Operation {
    let ty = access.unit.register();
    macro_rules! updating {
        ($class:ident, $change:expr) => {
            typed!($class T in ty => match size_of::<T>() {
                4 => update::<u32, T>(access, op, slots, $change),
                _ => update::<u64, T>(access, op, slots, $change),
            })
        };
    }
    match op {
        Atomic::Load => load(level, access, &slots[..1]),
        Atomic::Store | Atomic::Exchange => updating!(bits, |_, value, _| value),
        Atomic::CompareExchange(_) => updating!(bits, |old, value, expected| if old == expected { value } else { old }),
        Atomic::Add if ty.is_float() => updating!(float, |old, value, _| old + value),
        Atomic::Add => updating!(bits, |old, value, _| old.wrapping_add(value)),
        Atomic::Min => updating!(integer, |old, value, _| old.min(value)),
        Atomic::Max => updating!(integer, |old, value, _| old.max(value)),
        Atomic::And => updating!(bits, |old, value, _| old & value),
        Atomic::Or => updating!(bits, |old, value, _| old | value),
        Atomic::Xor => updating!(bits, |old, value, _| old ^ value),
    }
}

/// Replaces each active lane's element, in lane order. `E` holds the bits of a `T`.
fn update<E: Element, T: Pod>(
    access: Access,
    op: Atomic,
    [result, value, expected]: [Slot; 3],
    change: impl Fn(T, T, T) -> T + Send + Sync + 'static,
) -> Operation {
    Box::new(move |machine| {
        let (window, registers) = (Window::<E, 1>::new(&access, machine), machine.registers);
        let poison: E = bytemuck::pod_read_unaligned(&POISON.to_ne_bytes()[..size_of::<E>()]);
        machine.active.lanes().try_for_each(|lane| {
            let at = window.address(lane)?;
            let change = |old: E| cast(change(cast(old), registers.lane(value, lane), registers.lane(expected, lane)));
            // SAFETY: the window has checked the address.
            let old = unsafe {
                if access.is_contended() {
                    E::update(at, change)
                } else {
                    let old = E::load(at);
                    change(old).store(at);
                    old
                }
            };
            registers.set_lane(result, lane, if op == Atomic::Store { poison } else { old });
            Ok(())
        })
    })
}
