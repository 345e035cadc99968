//! The x86 instructions for each link, which `iced-x86` encodes.

use gpu_ir::code::{Binary, Compare};
use iced_x86::Code::*;
use iced_x86::{Code, Encoder, Instruction, MemoryOperand, OpKind, Register};

use super::{Kind, Op};
use crate::registers::Line;
use crate::streams::Backlog;

/// The first vector registers hold no value between links. Each of the first three may hold a uniform
/// operand at its position, and is otherwise free.
pub const SCRATCH: usize = 4;
const SPARE: Operand = Operand::Register(3);

/// The arguments of an `Entry`. The second advances, and the last counts up to zero.
const SLOTS: Register = Register::RDI;
const STRIP: Register = Register::RSI;
const END: Register = Register::RDX;
const BACKLOG_END: Register = Register::RCX;
const WAITING: Register = Register::R8;
const RESULT: Register = Register::RAX;

/// Predicates of `vcmpps` and `vpcmpd`.
const EQUAL: u8 = 0;
const LESS: u8 = 1;
const LESS_OR_EQUAL: u8 = 2;
const UNORDERED: u8 = 3;
const NOT_EQUAL: u8 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Set {
    Avx2,
    Avx512,
}

impl Set {
    pub fn vector_bytes(self) -> usize {
        if self == Self::Avx512 { 64 } else { 32 }
    }

    pub fn registers(self) -> usize {
        if self == Self::Avx512 { 32 } else { 16 }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    /// A vector register, by its number.
    Register(usize),
    /// The vector so many bytes after the start of the slots.
    Uniform(usize),
    /// The same, moved on to the current strip.
    Strip(usize),
    /// AVX-512's `k1`.
    Mask,
    Byte(u8),
}

impl Operand {
    fn is_register(self) -> bool {
        matches!(self, Self::Register(_))
    }
}

pub struct Assembler {
    set: Set,
    encoder: Encoder,
    position: usize,
}

impl Assembler {
    pub fn new(set: Set) -> Self {
        Self { set, encoder: Encoder::new(64), position: 0 }
    }

    pub fn set(&self) -> Set {
        self.set
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.encoder.take_buffer()
    }

    /// Moves on by a strip of so many bytes, and goes back to a position unless that was the last.
    pub fn repeat_from(&mut self, position: usize, bytes: usize) {
        let instructions = [
            Instruction::with2(Add_rm64_imm32, STRIP, bytes as i32),
            Instruction::with2(Cmp_rm64_r64, STRIP, END),
            Instruction::with_branch(Jb_rel32_64, position as u64),
        ];
        instructions.into_iter().for_each(|instruction| self.push(&instruction.expect("the operands fit")));
    }

    /// Fetches from the backlog's next address, or in vain from the one after its last.
    pub fn fetch_from_backlog(&mut self) {
        let take = [
            Instruction::with2(Mov_r64_rm64, RESULT, MemoryOperand::with_base_index_scale(BACKLOG_END, WAITING, 8)),
            // It adds 1, less the carry that only a zero gives.
            Instruction::with2(Cmp_rm64_imm8, WAITING, 1),
            Instruction::with2(Sbb_rm64_imm8, WAITING, -1),
        ];
        let lines = (0..Backlog::RUN as i64).step_by(size_of::<Line>());
        let fetch = lines.map(|at| Instruction::with1(Prefetcht1_m8, MemoryOperand::with_base_displ(RESULT, at)));
        take.into_iter().chain(fetch).for_each(|instruction| self.push(&instruction.expect("the operands fit")));
    }

    pub fn leave(&mut self) {
        self.push(&Instruction::with2(Mov_r64_rm64, RESULT, WAITING).expect("the operands fit"));
        self.push(&Instruction::with(VEX_Vzeroupper));
        self.push(&Instruction::with(Retnq));
    }

    pub fn store(&mut self, to: Operand, register: usize) {
        let code = self.either([VEX_Vmovups_ymmm256_ymm, EVEX_Vmovups_zmmm512_k1z_zmm]);
        self.emit(code, &[to, Operand::Register(register)]);
    }

    /// Puts the result in a register, which may be among the operands. Those that the op lacks are ignored.
    pub fn compute(&mut self, op: Op, out: usize, [mut a, mut b, c]: [Operand; 3]) {
        let out = Operand::Register(out);
        // Only the last operand can be in memory.
        if op.commutes() && !a.is_register() {
            (a, b) = (b, a);
        }
        match (op, self.set) {
            (Op::Copy, _) => self.copy(out, a),
            (Op::Binary(op @ (Binary::Min | Binary::Max), Kind::Float), _) => self.extreme(op, out, a, b),
            (Op::Binary(op, kind), _) => self.binary(self.either(binary_codes(op, kind)), out, a, b),
            (Op::Compare(op, kind), Set::Avx512) => {
                let code = match kind {
                    Kind::Unsigned => EVEX_Vpcmpud_kr_k1_zmm_zmmm512b32_imm8,
                    Kind::Signed => EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8,
                    Kind::Float => EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae,
                };
                let a = self.loaded(0, a);
                self.emit(code, &[Operand::Mask, a, b, predicate(op)]);
                self.emit(EVEX_Vpmovm2d_zmm_kr, &[out, Operand::Mask]);
            }
            (Op::Compare(op, Kind::Float), Set::Avx2) => {
                let a = self.loaded(0, a);
                self.emit(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, &[out, a, b, predicate(op)]);
            }
            (Op::Compare(op, kind), Set::Avx2) => self.compare_integers(op, kind, out, a, b),
            (Op::MulHigh, _) => self.multiply_high(out, a, b),
            (Op::Swap(bit), _) => self.swap(bit, out, a),
            (Op::Fma, _) => self.fma(out, [a, b, c]),
            (Op::Select, Set::Avx512) => self.select_bits(out, [a, b, c]),
            (Op::Select, Set::Avx2) => {
                let (holds, otherwise) = (self.loaded(0, a), self.loaded(2, c));
                self.emit(VEX_Vblendvps_ymm_ymm_ymmm256_ymm, &[out, otherwise, b, holds]);
            }
        }
    }

    fn binary(&mut self, code: Code, out: Operand, a: Operand, b: Operand) {
        let a = self.loaded(0, a);
        self.emit(code, &[out, a, b]);
    }

    /// The instruction gives its second operand if either is NaN.
    fn extreme(&mut self, op: Binary, out: Operand, a: Operand, b: Operand) {
        let (a, b, is_nan) = (self.loaded(0, a), self.loaded(2, b), Operand::Register(2));
        self.emit(self.either(binary_codes(op, Kind::Float)), &[SPARE, a, b]);
        if self.set == Set::Avx512 {
            self.emit(EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae, &[Operand::Mask, b, b, Operand::Byte(UNORDERED)]);
            let mut blend = self.instruction(EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32, &[out, SPARE, a]);
            blend.set_op_mask(Register::K1);
            self.push(&blend);
        } else {
            self.emit(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, &[is_nan, b, b, Operand::Byte(UNORDERED)]);
            self.emit(VEX_Vblendvps_ymm_ymm_ymmm256_ymm, &[out, SPARE, a, is_nan]);
        }
    }

    /// AVX2 tests only for equality and for a signed excess.
    fn compare_integers(&mut self, op: Compare, kind: Kind, out: Operand, a: Operand, b: Operand) {
        let (a, equal) = (self.loaded(0, a), VEX_Vpcmpeqd_ymm_ymm_ymmm256);
        let bound = match op {
            Compare::Eq | Compare::Ne => b,
            Compare::Lt | Compare::Le => {
                let extreme = if op == Compare::Lt { Binary::Max } else { Binary::Min };
                self.emit(self.either(binary_codes(extreme, kind)), &[SPARE, a, b]);
                SPARE
            }
        };
        self.emit(equal, &[out, a, bound]);
        if matches!(op, Compare::Ne | Compare::Lt) {
            self.emit(equal, &[SPARE; 3]);
            self.emit(VEX_Vpxor_ymm_ymm_ymmm256, &[out, out, SPARE]);
        }
    }

    /// Swaps neighbours or neighbouring pairs: of lanes, or of fours of them. The bit is one within a vector.
    fn swap(&mut self, bit: u8, out: Operand, a: Operand) {
        let (neighbours, pairs) = (0b10_11_00_01, 0b01_00_11_10);
        let lanes = self.either([VEX_Vshufps_ymm_ymm_ymmm256_imm8, EVEX_Vshufps_zmm_k1z_zmm_zmmm512b32_imm8]);
        let (code, order) = match (bit, self.set) {
            (1, _) => (lanes, neighbours),
            (2, _) => (lanes, pairs),
            (_, Set::Avx2) => (VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, 1),
            (4, _) => (EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8, neighbours),
            _ => (EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8, pairs),
        };
        let a = self.loaded(0, a);
        self.emit(code, &[out, a, a, Operand::Byte(order)]);
    }

    /// The instruction multiplies the even lanes into 64 bits.
    fn multiply_high(&mut self, out: Operand, a: Operand, b: Operand) {
        let (even, odd) = (Operand::Register(2), SPARE);
        let odd_to_even = self.either([VEX_Vmovshdup_ymm_ymmm256, EVEX_Vmovshdup_zmm_k1z_zmmm512]);
        let multiply = self.either([VEX_Vpmuludq_ymm_ymm_ymmm256, EVEX_Vpmuludq_zmm_k1z_zmm_zmmm512b64]);
        let pick = self.either([VEX_Vshufps_ymm_ymm_ymmm256_imm8, EVEX_Vshufps_zmm_k1z_zmm_zmmm512b32_imm8]);
        self.emit(odd_to_even, &[even, a]);
        self.emit(odd_to_even, &[odd, b]);
        self.emit(multiply, &[odd, even, odd]);
        self.binary(multiply, even, a, b);
        // Of each four lanes, these give the products of lanes 0, 2, 1 and 3, and then put them in order.
        self.emit(pick, &[even, even, odd, Operand::Byte(0b11_01_11_01)]);
        self.emit(pick, &[out, even, even, Operand::Byte(0b11_01_10_00)]);
    }

    /// The instruction overwrites one of its operands. The digits in its name say which are `a`, `b` and `c`.
    fn fma(&mut self, out: Operand, [a, b, c]: [Operand; 3]) {
        let (codes, second, third) = if out == a {
            ([VEX_Vfmadd132ps_ymm_ymm_ymmm256, EVEX_Vfmadd132ps_zmm_k1z_zmm_zmmm512b32_er], c, b)
        } else if out == b {
            ([VEX_Vfmadd213ps_ymm_ymm_ymmm256, EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er], a, c)
        } else {
            self.copy(out, c);
            ([VEX_Vfmadd231ps_ymm_ymm_ymmm256, EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er], a, b)
        };
        let second = self.loaded(3, second);
        self.emit(self.either(codes), &[out, second, third]);
    }

    /// `vpternlogd` overwrites its first operand, and takes any function of the three as a truth table.
    fn select_bits(&mut self, out: Operand, operands: [Operand; 3]) {
        let mut order = [0, 1, 2];
        order.sort_by_key(|&position| (operands[position] != out, !operands[position].is_register()));
        let mut columns = [0u8; 3];
        order.iter().zip([0xF0, 0xCC, 0xAA]).for_each(|(&position, column)| columns[position] = column);
        self.copy(out, operands[order[0]]);
        let (second, table) = (self.loaded(3, operands[order[1]]), columns[0] & columns[1] | !columns[0] & columns[2]);
        self.emit(
            EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8,
            &[out, second, operands[order[2]], Operand::Byte(table)],
        );
    }

    /// The operand as a register: this scratch one, if it is in memory.
    fn loaded(&mut self, scratch: usize, operand: Operand) -> Operand {
        let register = if operand.is_register() { operand } else { Operand::Register(scratch) };
        self.copy(register, operand);
        register
    }

    fn copy(&mut self, register: Operand, from: Operand) {
        if register != from {
            self.emit(self.either([VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512]), &[register, from]);
        }
    }

    fn either(&self, [avx2, avx512]: [Code; 2]) -> Code {
        if self.set == Set::Avx512 { avx512 } else { avx2 }
    }

    fn emit(&mut self, code: Code, operands: &[Operand]) {
        self.push(&self.instruction(code, operands));
    }

    fn instruction(&self, code: Code, operands: &[Operand]) -> Instruction {
        let mut instruction = Instruction::default();
        instruction.set_code(code);
        let first_vector = if self.set == Set::Avx512 { Register::ZMM0 } else { Register::YMM0 };
        for (position, &operand) in (0..).zip(operands) {
            match operand {
                Operand::Register(number) => instruction.set_op_register(position, first_vector + number as u32),
                Operand::Mask => instruction.set_op_register(position, Register::K1),
                Operand::Uniform(offset) | Operand::Strip(offset) => {
                    instruction.set_op_kind(position, OpKind::Memory);
                    instruction.set_memory_base(if operand == Operand::Strip(offset) { STRIP } else { SLOTS });
                    instruction.set_memory_displ_size(1);
                    instruction.set_memory_displacement64(offset as u64);
                }
                Operand::Byte(byte) => {
                    instruction.set_op_kind(position, OpKind::Immediate8);
                    instruction.set_immediate8(byte);
                }
            }
        }
        instruction
    }

    fn push(&mut self, instruction: &Instruction) {
        self.position += self.encoder.encode(instruction, self.position as u64).expect("the operands fit");
    }
}

fn predicate(op: Compare) -> Operand {
    Operand::Byte(match op {
        Compare::Eq => EQUAL,
        Compare::Ne => NOT_EQUAL,
        Compare::Lt => LESS,
        Compare::Le => LESS_OR_EQUAL,
    })
}

/// For AVX2, and for AVX-512.
fn binary_codes(op: Binary, kind: Kind) -> [Code; 2] {
    match (op, kind) {
        (Binary::Add, Kind::Float) => [VEX_Vaddps_ymm_ymm_ymmm256, EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er],
        (Binary::Sub, Kind::Float) => [VEX_Vsubps_ymm_ymm_ymmm256, EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er],
        (Binary::Mul, Kind::Float) => [VEX_Vmulps_ymm_ymm_ymmm256, EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er],
        (Binary::Min, Kind::Float) => [VEX_Vminps_ymm_ymm_ymmm256, EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae],
        (Binary::Max, Kind::Float) => [VEX_Vmaxps_ymm_ymm_ymmm256, EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae],
        (Binary::Div | Binary::Rem, _) => [VEX_Vdivps_ymm_ymm_ymmm256, EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er],
        (Binary::Min, Kind::Signed) => [VEX_Vpminsd_ymm_ymm_ymmm256, EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32],
        (Binary::Max, Kind::Signed) => [VEX_Vpmaxsd_ymm_ymm_ymmm256, EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32],
        (Binary::Shr, Kind::Signed) => [VEX_Vpsravd_ymm_ymm_ymmm256, EVEX_Vpsravd_zmm_k1z_zmm_zmmm512b32],
        (Binary::Add, _) => [VEX_Vpaddd_ymm_ymm_ymmm256, EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32],
        (Binary::Sub, _) => [VEX_Vpsubd_ymm_ymm_ymmm256, EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32],
        (Binary::Mul, _) => [VEX_Vpmulld_ymm_ymm_ymmm256, EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32],
        (Binary::Min, _) => [VEX_Vpminud_ymm_ymm_ymmm256, EVEX_Vpminud_zmm_k1z_zmm_zmmm512b32],
        (Binary::Max, _) => [VEX_Vpmaxud_ymm_ymm_ymmm256, EVEX_Vpmaxud_zmm_k1z_zmm_zmmm512b32],
        (Binary::And, _) => [VEX_Vpand_ymm_ymm_ymmm256, EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32],
        (Binary::Or, _) => [VEX_Vpor_ymm_ymm_ymmm256, EVEX_Vpord_zmm_k1z_zmm_zmmm512b32],
        (Binary::Xor, _) => [VEX_Vpxor_ymm_ymm_ymmm256, EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32],
        (Binary::Shl, _) => [VEX_Vpsllvd_ymm_ymm_ymmm256, EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32],
        (Binary::Shr, _) => [VEX_Vpsrlvd_ymm_ymm_ymmm256, EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32],
    }
}
