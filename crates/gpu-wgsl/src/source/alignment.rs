//! In WGSL, a member's `@align` also aligns its struct. naga forgets that where the struct is part of another, and
//! keeps no attributes. So each becomes a constant for naga to evaluate, and the types are laid out again.

use std::collections::HashMap;

use naga::proc::Layouter;
use naga::valid::MAX_TYPE_SIZE;
use naga::{Expression, Handle, Literal, Module, Type, TypeInner};

use super::Mistake;
use super::tokens::{Tokens, siblings};

/// The constants are named this and the attribute's number.
const PREFIX: &str = "gpu_wgsl_attribute";

/// A struct, one of its members, and `align` or `size`.
type Place<'a> = [&'a str; 3];

/// Each `@align` and `@size`, with its brackets. There are none unless one is an `@align`.
fn attributes<'a>(tokens: &Tokens<'a>) -> Vec<(Place<'a>, &'a str)> {
    let (words, closers, mut found) = (&tokens.words, tokens.closers(), Vec::new());
    for start in siblings(0..words.len(), &closers).filter(|&at| words[at] == "struct" && tokens.has(at + 2, &["{"])) {
        let mut of_member = Vec::new();
        for at in siblings(start + 3..closers[start + 2], &closers) {
            match words[at..] {
                ["@", name @ ("align" | "size"), "(", ..] => {
                    of_member.push((name, &tokens.text[tokens.bytes(at + 2, closers[at + 2])]));
                }
                [member, ":", ..] => {
                    found.extend(of_member.drain(..).map(|(name, value)| ([words[start + 1], member, name], value)));
                }
                _ => {}
            }
        }
    }
    if found.iter().any(|([.., name], _)| *name == "align") { found } else { Vec::new() }
}

/// The declarations that must follow a text for [`lay_out`] to work on its module.
pub fn constants(tokens: &Tokens<'_>) -> String {
    let numbered = attributes(tokens).into_iter().enumerate();
    numbered.map(|(number, (_, value))| format!("\nconst {PREFIX}{number} = u32{value};")).collect()
}

pub fn lay_out(module: &mut Module, tokens: &Tokens<'_>) -> Result<(), Mistake> {
    let (attributes, mut given) = (attributes(tokens), HashMap::new());
    for (_, constant) in module.constants.iter() {
        if let Some(number) = constant.name.as_ref().and_then(|name| name.strip_prefix(PREFIX)?.parse::<usize>().ok())
            && let Some(&(place, _)) = attributes.get(number)
            && let Expression::Literal(Literal::U32(value)) = module.global_expressions[constant.init]
        {
            given.insert(place, u64::from(value));
        }
    }
    let mut layouter = Layouter::default();
    // The validator reports a type that has no layout.
    if given.is_empty() || layouter.update(module.to_ctx()).is_err() {
        return Ok(());
    }
    let mut alignments: Vec<u64> = Vec::new();
    for handle in module.types.iter().map(|(handle, _)| handle).collect::<Vec<_>>() {
        let too_large = || Mistake::new(module.types.get_span(handle), "with its alignment, a type here is past 2 GiB");
        let bounded = |bytes: u64| u32::try_from(bytes).ok().filter(|&it| it <= MAX_TYPE_SIZE).ok_or_else(too_large);
        let size_of = |ty: Handle<Type>| module.types[ty].inner.try_size(module.to_ctx()).ok_or_else(too_large);
        let (mut ty, mut alignment) = (module.types[handle].clone(), u64::from(layouter[handle].alignment * 1));
        match &mut ty.inner {
            TypeInner::Array { base, stride, .. } => {
                alignment = alignments[base.index()];
                *stride = bounded(u64::from(size_of(*base)?).next_multiple_of(alignment))?;
            }
            TypeInner::Struct { members, span } => {
                let mut end = 0u64;
                for member in members {
                    let [structure, name] = [&ty.name, &member.name].map(|name| name.as_deref().unwrap_or(""));
                    let attribute =
                        |which, least: u64| given.get(&[structure, name, which]).map_or(least, |&it| it.max(least));
                    let own = attribute("align", alignments[member.ty.index()]);
                    member.offset = bounded(end.next_multiple_of(own))?;
                    end = u64::from(member.offset) + attribute("size", size_of(member.ty)?.into());
                    alignment = alignment.max(own);
                }
                *span = bounded(end.next_multiple_of(alignment))?;
            }
            _ => {}
        }
        alignments.push(alignment);
        if ty != module.types[handle] {
            module.types.replace(handle, ty);
        }
    }
    Ok(())
}
