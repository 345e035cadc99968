//! The driver punishes what a real one may let pass.

use level_zero_sys::*;

use crate::bench::{Bench, Recorded, call};
use crate::{Case, case};

pub const CASES: &[Case] = &[
    case!(nothing_runs_until_the_host_waits),
    case!(commands_without_a_barrier_run_out_of_order),
    Case { complaint: Some("memory was destroyed while in use"), ..case!(freeing_memory_in_use_fails) },
    Case { complaint: Some("a command list was destroyed while in use"), ..case!(destroying_a_busy_list_fails) },
    Case { complaint: Some("a context was destroyed, and leaked memory"), ..case!(leaking_memory_fails) },
    Case { complaint: Some("leaked at exit: a context"), ..case!(leaking_a_context_fails) },
    Case { complaint: Some("are not memory of"), ..case!(copying_past_an_allocation_fails) },
    Case { complaint: Some("wrote past the end of 16 bytes"), ..case!(writing_past_an_allocation_fails) },
    Case { complaint: Some("without a reset"), ..case!(reusing_an_event_without_a_reset_fails) },
    case!(the_host_sees_writes_only_after_a_signal_of_its_scope),
    case!(a_recorded_list_overtakes_earlier_work),
    case!(an_event_orders_a_recorded_list),
    Case { complaint: Some("lacks the device's scope"), ..case!(waiting_for_an_event_without_scope_fails) },
    Case { complaint: Some("a signal that never comes"), ..case!(a_deadlock_fails) },
    Case { complaint: Some("before it was closed"), ..case!(executing_an_open_list_fails) },
    Case { complaint: Some("executed again while in use"), ..case!(executing_a_list_in_flight_fails) },
    Case { complaint: Some("a command list was destroyed while in use"), ..case!(destroying_a_list_in_flight_fails) },
    Case { complaint: Some("a fence was used again"), ..case!(reusing_a_fence_without_a_reset_fails) },
    Case { complaint: Some("what it uses was destroyed"), ..case!(executing_a_list_of_freed_memory_fails) },
];

fn nothing_runs_until_the_host_waits() {
    let bench = Bench::new();
    bench.copy(1, 0);
    bench.barrier(Default::default());
    bench.copy(2, 1);
    bench.set(0, 9);
    assert_eq!(bench.words(), [9, 2, 3, 4]);
    bench.wait();
    assert_eq!(bench.words(), [9, 9, 9, 4]);
    bench.free();
    bench.close();
}

fn commands_without_a_barrier_run_out_of_order() {
    let bench = Bench::new();
    bench.copy(1, 0);
    bench.copy(2, 1);
    bench.wait();
    assert_eq!(bench.words(), [1, 1, 2, 4]);
    bench.free();
    bench.close();
}

fn freeing_memory_in_use_fails() {
    let bench = Bench::new();
    bench.copy(1, 0);
    bench.free();
}

fn destroying_a_busy_list_fails() {
    let bench = Bench::new();
    bench.copy(1, 0);
    bench.close();
}

fn leaking_memory_fails() {
    Bench::new().close();
}

fn leaking_a_context_fails() {
    Bench::new();
}

fn copying_past_an_allocation_fails() {
    Bench::new().copy(4, 0);
}

fn writing_past_an_allocation_fails() {
    let bench = Bench::new();
    bench.set(4, 0);
    bench.free();
}

fn reusing_an_event_without_a_reset_fails() {
    let bench = Bench::new();
    bench.wait();
    bench.wait();
}

fn the_host_sees_writes_only_after_a_signal_of_its_scope() {
    let bench = Bench::new();
    let unscoped = bench.second_event(0);
    bench.copy(1, 0);
    bench.barrier(unscoped);
    call!(bench.api, zeEventHostSynchronize(unscoped, u64::MAX));
    assert_eq!(bench.words(), [1, 2, 3, 4]);
    bench.copy(2, 1);
    bench.wait();
    assert_eq!(bench.words(), [1, 1, 1, 4]);
    call!(bench.api, zeEventDestroy(unscoped));
    bench.free();
    bench.close();
}

/// The words after the immediate list has copied the first to the second and signalled an event of this scope, and a
/// recorded list has copied the second to the third.
fn copy_in_both_lists(scope: u32, waits: bool) -> [u32; 4] {
    let bench = Bench::new();
    let event = bench.second_event(scope);
    let recorded = Recorded::copying(&bench, waits.then_some(event));
    bench.copy(1, 0);
    bench.barrier(event);
    recorded.execute();
    assert_eq!(bench.words(), [1, 2, 3, 4]);
    recorded.wait();
    bench.wait();
    let words = bench.words();
    recorded.destroy();
    call!(bench.api, zeEventDestroy(event));
    bench.free();
    bench.close();
    words
}

fn a_recorded_list_overtakes_earlier_work() {
    assert_eq!(copy_in_both_lists(ZE_EVENT_SCOPE_FLAG_DEVICE, false), [1, 1, 2, 4]);
}

fn an_event_orders_a_recorded_list() {
    assert_eq!(copy_in_both_lists(ZE_EVENT_SCOPE_FLAG_DEVICE, true), [1, 1, 1, 4]);
}

fn waiting_for_an_event_without_scope_fails() {
    copy_in_both_lists(0, true);
}

fn a_deadlock_fails() {
    let bench = Bench::new();
    let recorded = Recorded::copying(&bench, Some(bench.event));
    recorded.execute();
    recorded.wait();
}

fn executing_an_open_list_fails() {
    Recorded::new(&Bench::new()).execute();
}

fn executing_a_list_in_flight_fails() {
    let recorded = Recorded::copying(&Bench::new(), None);
    recorded.execute();
    recorded.execute();
}

fn destroying_a_list_in_flight_fails() {
    let recorded = Recorded::copying(&Bench::new(), None);
    recorded.execute();
    recorded.destroy();
}

fn reusing_a_fence_without_a_reset_fails() {
    let recorded = Recorded::copying(&Bench::new(), None);
    recorded.execute();
    recorded.wait();
    recorded.execute();
}

fn executing_a_list_of_freed_memory_fails() {
    let bench = Bench::new();
    let recorded = Recorded::copying(&bench, None);
    bench.free();
    recorded.execute();
}
