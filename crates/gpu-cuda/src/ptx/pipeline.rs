//! Hopper's bulk copies, `mbarrier`s and clusters.

use gpu_ir::code::{Operand, PipelineStep, Place};

use super::Emitter;

/// No wait is honestly this long, so the kernel fails rather than hold the GPU for ever.
const PATIENCE_NANOSECONDS: u32 = 4_000_000_000;
/// A longer gap between two tries is time that the kernel was suspended, as by a debugger.
const LONGEST_TRY_NANOSECONDS: u32 = 10_000_000;

impl Emitter<'_> {
    pub(super) fn pipeline_step(&mut self, step: &PipelineStep) {
        match *step {
            PipelineStep::Prepare { signal, arrivals } => {
                let signal = self.address(signal);
                put!(self, "mbarrier.init.shared::cta.b64 [{signal}], {arrivals}");
            }
            PipelineStep::Begin => {
                for map in 0..self.kernel.maps.len() as u32 {
                    self.locate_map(map);
                    put!(self, "prefetch.tensormap [%address]");
                }
                put!(self, "fence.mbarrier_init.release.cluster");
                put!(self, "bar.sync 0");
                if self.kernel.cluster_size.is_some() {
                    put!(self, "barrier.cluster.arrive");
                    put!(self, "barrier.cluster.wait");
                }
            }
            PipelineStep::Arrive { signal, workgroup } => {
                self.locate_signal(signal);
                if let Some(workgroup) = workgroup {
                    put!(self, "mapa.shared::cluster.u32 %active, %active, {}", self.operand(workgroup));
                }
                let scope = if workgroup.is_some() { "cluster" } else { "cta" };
                put!(self, "mbarrier.arrive.shared::{scope}.b64 _, [%active]");
            }
            PipelineStep::Expect { signal, bytes } => {
                self.locate_signal(signal);
                put!(self, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%active], {bytes}");
            }
            PipelineStep::Await { signal, parity } => self.wait(signal, parity),
            PipelineStep::Load { map, corner, to, signal, sharers } => {
                const COPY: &str = "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes";
                self.locate_signal(signal);
                self.locate_map(map);
                let operands =
                    format!("[{}], [%address, {}], [%active]", self.address(to), self.list(corner.into_iter()));
                match sharers {
                    1 => put!(self, "{COPY} {operands}"),
                    _ => put!(self, "{COPY}.multicast::cluster {operands}, {}", (1 << sharers) - 1),
                }
            }
            PipelineStep::Store { map, corner, from } => {
                self.locate_map(map);
                let operands = format!("[%address, {}], [{}]", self.list(corner.into_iter()), self.address(from));
                put!(self, "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group {operands}");
                put!(self, "cp.async.bulk.commit_group");
            }
            PipelineStep::AwaitStores(in_flight) => put!(self, "cp.async.bulk.wait_group.read {in_flight}"),
            PipelineStep::ShowWrites => put!(self, "fence.proxy.async.shared::cta"),
            PipelineStep::SetRegisters { count, grows } => {
                put!(self, "setmaxnreg.{}.sync.aligned.u32 {count}", if grows { "inc" } else { "dec" });
            }
            PipelineStep::Gate { number, invocations, waits } => {
                put!(self, "bar.{} {}, {invocations}", if waits { "sync" } else { "arrive" }, self.operand(number));
            }
            PipelineStep::Describe { result, factor, slice } => {
                self.describe(&self.register(result).to_string(), factor, slice)
            }
            PipelineStep::Multiply { factor, ref terms, ref sums, adds } => {
                let pair =
                    |emitter: &mut Self, number: usize| terms[number].each_ref().map(|it| emitter.team_factor(it));
                self.start_products(factor, sums, adds, terms.len(), pair);
            }
            PipelineStep::AwaitProducts(in_flight) => put!(self, "wgmma.wait_group.sync.aligned {in_flight}"),
        }
    }

    /// Leaves its address in `%address`.
    fn locate_map(&mut self, map: u32) {
        put!(self, "mov.u64 %address, map{map}");
        put!(self, "cvta.param.u64 %address, %address");
    }

    /// Leaves its address in `%active`.
    fn locate_signal(&mut self, signal: Place) {
        let address = self.address(signal);
        let (base, displacement) = address.split_once('+').unwrap_or((&address, "0"));
        put!(self, "add.u32 %active, {base}, {displacement}");
    }

    fn wait(&mut self, signal: Place, parity: Operand) {
        self.locate_signal(signal);
        let attempt = format!("mbarrier.try_wait.parity.shared::cta.b64 %done, [%active], {}", self.operand(parity));
        let (again, end) = (self.new_label(), self.new_label());
        // A store to address 0 fails the launch as `trap` would, which makes the compiler ignore `setmaxnreg`.
        self.text += &format!(
            "    {{
    .reg .pred %done, %late;
    .reg .b32 %waited, %then, %now;
    {attempt};
    @%done bra $L{end};
    mov.u32 %waited, 0;
    mov.u32 %then, %globaltimer_lo;
$L{again}:
    .pragma \"nounroll\";
    mov.u32 %now, %globaltimer_lo;
    sub.u32 %then, %now, %then;
    min.u32 %then, %then, {LONGEST_TRY_NANOSECONDS};
    add.u32 %waited, %waited, %then;
    mov.u32 %then, %now;
    setp.gt.u32 %late, %waited, {PATIENCE_NANOSECONDS};
    mov.u64 %address, 0;
    @%late st.volatile.global.u32 [%address], 0;
    {attempt};
    @!%done bra $L{again};
$L{end}:
    }}
"
        );
    }
}
