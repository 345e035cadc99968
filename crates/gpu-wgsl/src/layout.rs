//! WGSL's types, as trees of scalars at byte offsets.

use std::sync::Arc;

use gpu_core::DType;
use gpu_ir::internal::{Format, Type};
use naga::proc::{IndexableLength, TypeResolution};
use naga::{Handle, Module, Scalar, TypeInner};

use crate::limits::TYPE_NESTING;
use crate::source::Mistake;

/// A type that holds numbers.
pub struct Layout {
    pub parts: Parts,
    /// How many scalars it has, those of a runtime-sized array left out.
    pub scalars: u32,
    /// Its size, with a runtime-sized array empty.
    pub bytes: u32,
    /// Each scalar type that occurs in it.
    pub kinds: Vec<Scalar>,
    pub has_atomics: bool,
    depth: usize,
}

pub enum Parts {
    Scalar(Scalar),
    /// An array, a vector's components or a matrix's columns. A runtime-sized array has no count.
    Sequence {
        item: Arc<Layout>,
        count: Option<u32>,
        stride: u32,
    },
    Struct(Vec<Member>),
}

pub struct Member {
    pub name: String,
    pub offset: u32,
    /// How many scalars come before it.
    pub first: u32,
    pub layout: Arc<Layout>,
}

/// How a scalar lies in memory. Abstract types are gone by now, and 16-bit integers are refused.
pub fn format(scalar: Scalar) -> Format {
    match scalar {
        Scalar::BOOL => Format::Bool,
        Scalar::F16 => Format::F16,
        Scalar::F32 => Type::F32.into(),
        Scalar::F64 => Type::F64.into(),
        Scalar::I32 => Type::I32.into(),
        Scalar::I64 => Type::I64.into(),
        Scalar::U64 => Type::U64.into(),
        _ => Type::U32.into(),
    }
}

/// The type that a scalar is computed in.
pub fn register(scalar: Scalar) -> Type {
    format(scalar).register()
}

impl Layout {
    fn scalar(scalar: Scalar, has_atomics: bool) -> Self {
        let bytes = scalar.width.into();
        Self { parts: Parts::Scalar(scalar), scalars: 1, bytes, kinds: vec![scalar], has_atomics, depth: 0 }
    }

    fn vector(scalar: Scalar, size: naga::VectorSize) -> Self {
        Self::sequence(Self::scalar(scalar, false).into(), Some(size.into()), scalar.width.into())
    }

    fn sequence(item: Arc<Self>, count: Option<u32>, stride: u32) -> Self {
        Self {
            scalars: item.scalars.saturating_mul(count.unwrap_or(0)),
            bytes: stride.saturating_mul(count.unwrap_or(0)),
            kinds: item.kinds.clone(),
            has_atomics: item.has_atomics,
            depth: item.depth + 1,
            parts: Parts::Sequence { item, count, stride },
        }
    }

    fn structure(mut members: Vec<Member>, span: u32) -> Self {
        let (mut scalars, mut kinds) = (0u32, Vec::new());
        for member in &mut members {
            member.first = scalars;
            scalars = scalars.saturating_add(member.layout.scalars);
            kinds.extend(&member.layout.kinds);
        }
        kinds.sort();
        kinds.dedup();
        let open_end = members.last().filter(|last| last.layout.runtime_stride().is_some());
        Self {
            scalars,
            bytes: open_end.map_or(span, |last| last.offset),
            kinds,
            has_atomics: members.iter().any(|member| member.layout.has_atomics),
            depth: members.iter().map(|member| member.layout.depth + 1).max().unwrap_or(0),
            parts: Parts::Struct(members),
        }
    }

    /// The size of an element of the runtime-sized array that the type is or ends in.
    pub fn runtime_stride(&self) -> Option<u32> {
        match &self.parts {
            Parts::Sequence { count: None, stride, .. } => Some(*stride),
            Parts::Struct(members) => members.last()?.layout.runtime_stride(),
            _ => None,
        }
    }

    /// The type of a tensor that holds it: that of its scalars, or that of raw words where they differ.
    pub fn dtype(&self) -> DType {
        match self.kinds[..] {
            [Scalar::F16] => DType::F16,
            [Scalar::F32] => DType::F32,
            [Scalar::F64] => DType::F64,
            [Scalar::I32] => DType::I32,
            [Scalar::I64 | Scalar::U64] => DType::I64,
            _ => DType::U32,
        }
    }

    /// Each scalar in order, with its byte offset.
    pub fn leaves(&self) -> Vec<(u32, Scalar)> {
        let mut leaves = Vec::new();
        self.collect_leaves(0, &mut leaves);
        leaves
    }

    fn collect_leaves(&self, offset: u32, leaves: &mut Vec<(u32, Scalar)>) {
        match &self.parts {
            Parts::Scalar(scalar) => leaves.push((offset, *scalar)),
            Parts::Sequence { item, count, stride } => {
                (0..count.unwrap_or(0)).for_each(|index| item.collect_leaves(offset + index * stride, leaves));
            }
            Parts::Struct(members) => {
                members.iter().for_each(|member| member.layout.collect_leaves(offset + member.offset, leaves));
            }
        }
    }
}

/// The layout of each of a module's types that holds numbers.
pub struct Layouts(Vec<Option<Arc<Layout>>>);

impl Layouts {
    pub fn new(module: &Module) -> Result<Self, Mistake> {
        let mut layouts = Self(Vec::new());
        for (handle, ty) in module.types.iter() {
            let layout = layouts.build(module, &ty.inner);
            if layout.as_ref().is_some_and(|layout| layout.depth > TYPE_NESTING) {
                let message = format!("types are nested more than {TYPE_NESTING} deep");
                return Err(Mistake::new(module.types.get_span(handle), message));
            }
            layouts.0.push(layout);
        }
        Ok(layouts)
    }

    pub fn get(&self, ty: Handle<naga::Type>) -> Option<Arc<Layout>> {
        self.0[ty.index()].clone()
    }

    pub fn resolve(&self, module: &Module, ty: &TypeResolution) -> Option<Arc<Layout>> {
        match ty {
            TypeResolution::Handle(handle) => self.get(*handle),
            TypeResolution::Value(inner) => self.build(module, inner),
        }
    }

    fn build(&self, module: &Module, ty: &TypeInner) -> Option<Arc<Layout>> {
        Some(Arc::new(match *ty {
            TypeInner::Scalar(scalar) => Layout::scalar(scalar, false),
            TypeInner::Atomic(scalar) => Layout::scalar(scalar, true),
            TypeInner::Vector { size, scalar } => Layout::vector(scalar, size),
            TypeInner::Matrix { columns, rows, scalar } => {
                let stride = u32::from(rows).next_power_of_two() * u32::from(scalar.width);
                Layout::sequence(Layout::vector(scalar, rows).into(), Some(columns.into()), stride)
            }
            TypeInner::Array { base, size, stride } => {
                let count = match size.resolve(module.to_ctx()).ok()? {
                    IndexableLength::Known(count) => Some(count),
                    IndexableLength::Dynamic => None,
                };
                Layout::sequence(self.get(base)?, count, stride)
            }
            TypeInner::Struct { ref members, span } => {
                let members = members.iter().map(|member| {
                    let name = member.name.clone().unwrap_or_default();
                    Some(Member { name, offset: member.offset, first: 0, layout: self.get(member.ty)? })
                });
                Layout::structure(members.collect::<Option<_>>()?, span)
            }
            _ => return None,
        }))
    }
}
