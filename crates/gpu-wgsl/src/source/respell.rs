//! What browsers or older versions of naga read and naga's parser does not, spelled so that it does.

use super::tokens::{Edit, Edits, Tokens, siblings};
use super::vectors;

/// The variables that hold the parts of a long array are named this, a number, an underscore and the array's name.
pub const PART_PREFIX: &str = "gpu_wgsl_part";
/// An entry point with a `@subgroup_size` starts by passing it to the function of this name.
pub const SUBGROUP_SIZE: &str = "gpu_wgsl_subgroup_size";
/// naga takes one more in a constructor.
const PART_LENGTH: usize = 2046;
/// Extensions that are always on here.
const BUILT_IN: [&str; 9] = [
    "subgroups",
    "subgroup_size_control",
    "chromium_experimental_subgroup_size_control",
    "subgroups_f16",
    "chromium_experimental_subgroups",
    "chromium_experimental_push_constant",
    "chromium_experimental_immediate",
    "chromium_experimental_dp4a",
    "chromium_disable_uniformity_analysis",
];

pub fn respell(tokens: &Tokens<'_>) -> Edits {
    let closers = tokens.closers();
    let mut edits = vectors::flatten(tokens, &closers);
    for (at, &word) in tokens.words.iter().enumerate() {
        if tokens.has(at, &["var", "<", "push_constant"]) {
            edits.push((tokens.bytes(at + 2, at + 2), "immediate".into()));
        } else if word == "@" && tokens.has(at + 1, &["diagnostic", "("]) {
            edits.push((tokens.bytes(at, closers[at + 2]), " ".into()));
        } else if word == "const_assert"
            && let Some(end) = siblings(at..closers.len(), &closers).find(|&at| tokens.words[at] == ";")
        {
            // naga takes a leading parenthesis to enclose the whole condition.
            edits.extend([(tokens.bytes(at, at), "const_assert(".into()), (tokens.bytes(end, end), ");".into())]);
        }
    }
    let outermost: Vec<_> = siblings(0..closers.len(), &closers).collect();
    for declaration in outermost.split_inclusive(|&at| matches!(tokens.words[at], ";" | "{")) {
        let (first, last) = (declaration[0], declaration[declaration.len() - 1]);
        match tokens.words[first] {
            _ if tokens.words[last] == "{" => {
                if let Some(&at) = declaration.iter().find(|&&at| tokens.has(at, &["@", "subgroup_size", "("])) {
                    let size = &tokens.text[tokens.bytes(at + 2, closers[at + 2])];
                    edits.push((tokens.bytes(at, closers[at + 2]), " ".into()));
                    edits.push((tokens.bytes(last, last), format!("{{ {SUBGROUP_SIZE}(u32{size});")));
                }
            }
            _ if tokens.words[last] != ";" => {}
            // Nothing is diagnosed, and a feature that is missing is reported where it is used.
            "requires" | "diagnostic" => edits.push((tokens.bytes(first, last), String::new())),
            "enable" => {
                let known = declaration.iter().filter(|&&at| BUILT_IN.contains(&tokens.words[at]));
                edits.extend(known.map(|&at| (tokens.bytes(at, at), "wgpu_f64".into())));
            }
            _ => edits.extend(split_long_array(tokens, &closers, declaration).into_iter().flatten()),
        }
    }
    Edits::new(edits)
}

/// Makes a table with more elements than naga takes a private variable of zeros. Variables with its parts follow, each
/// led by a zero that gives the elements their type.
fn split_long_array(tokens: &Tokens<'_>, closers: &[usize], declaration: &[usize]) -> Option<Vec<Edit>> {
    /// The type is repeated for each part.
    const LONGEST_TYPE: usize = 256;
    let &[first, .., open, _] = declaration else { return None };
    let keywords =
        [&["const"][..], &["var", "<", "private", ">"]].into_iter().find(|words| tokens.has(first, words))?;
    let (name, close) = (first + keywords.len(), closers[open]);
    let equals = *declaration.iter().find(|&&at| tokens.words[at] == "=")?;
    let commas: Vec<_> = siblings(open + 1..close - 1, closers).filter(|&at| tokens.words[at] == ",").collect();
    let is_inferred = tokens.has(equals + 1, &["array", "("]);
    let ty = if is_inferred { name + 2..equals } else { equals + 1..open };
    if commas.len() <= PART_LENGTH || tokens.words[open] != "(" || ty.is_empty() {
        return None;
    }
    let ty = Some(&tokens.text[tokens.bytes(ty.start, ty.end - 1)]).filter(|ty| ty.len() <= LONGEST_TYPE)?;
    let part = |number| format!("); var<private> {PART_PREFIX}{number}_{} = array({ty}()[0], ", tokens.words[name]);
    let head = [
        (tokens.bytes(first, name - 1), "var<private> ".into()),
        (tokens.bytes(equals + 1, open), format!("{ty}({}", part(0))),
    ];
    let cuts = commas.into_iter().skip(PART_LENGTH - 1).step_by(PART_LENGTH).zip(1..);
    Some(head.into_iter().chain(cuts.map(|(at, number)| (tokens.bytes(at, at), part(number)))).collect())
}
