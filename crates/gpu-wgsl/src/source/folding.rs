//! Puts its value in the place of each call on constants that naga cannot evaluate. naga evaluates the arguments, in a
//! small module of their own with the declarations that they need.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;

use naga::{Expression, Handle, Literal, Module, Scalar, TypeInner};

use super::constant::{self, Constant};
use super::probes::parse_bounded;
use super::scopes::{Meaning, extent, meanings};
use super::tokens::{Edits, Tokens, siblings};
use super::{ENABLE_F64, vectors};
use crate::limits::COPIED_TOKENS;

/// In the small modules, a declaration is named this and its position, so that those of any scope can stand together.
const DECLARED: &str = "gpu_wgsl_declared";
const ARGUMENT: &str = "gpu_wgsl_argument";

/// The changes to a text, and the structs that it then needs.
pub fn fold(tokens: &Tokens<'_>, is_module: bool) -> (Edits, String) {
    let mut edits = Vec::new();
    if !tokens.words.iter().any(|word| constant::is_lacking(word)) {
        return (Edits::new(edits), String::new());
    }
    let closers = tokens.closers();
    let meanings = meanings(tokens, &closers, is_module);
    let (declarations, structs) = Default::default();
    let mut folder = Folder { tokens, closers, meanings, declarations, structs, budget: 4 * COPIED_TOKENS };
    let (mut at, mut is_in_constant) = (0, false);
    while at < tokens.words.len() {
        is_in_constant = match tokens.words[at] {
            "const" => true,
            ";" => false,
            _ => is_in_constant,
        };
        let folded = folder.call(at, is_in_constant).map(|(last, value)| (at, last, value));
        if let Some((first, last, value)) = folded.or_else(|| folder.scaled_number(at)) {
            edits.push((tokens.bytes(first, last), value));
            at = last;
        }
        at += 1;
    }
    (Edits::new(edits), folder.structs.into_values().collect())
}

/// Constant WGSL, and the keywords of the declarations that it names.
#[derive(Default)]
struct Excerpt {
    text: String,
    needs: Vec<usize>,
}

struct Folder<'a> {
    tokens: &'a Tokens<'a>,
    closers: Vec<usize>,
    meanings: Vec<Meaning>,
    /// By keyword. There is none of a declaration that is not constant or depends on itself.
    declarations: HashMap<usize, Option<Rc<Excerpt>>>,
    /// Those that stand for the results of `modf` and `frexp`, which have no name in WGSL.
    structs: BTreeMap<String, String>,
    /// How many more bytes naga may be given.
    budget: usize,
}

impl Folder<'_> {
    /// The parenthesis and the arguments of a call of a function that naga lacks.
    fn arguments(&self, name: usize) -> Option<(usize, Vec<Range<usize>>)> {
        /// The tokens of `bitcast<vec2<f32,>,>(`.
        const LONGEST_HEAD: usize = 10;
        let words = &self.tokens.words;
        let is_call = self.tokens.has(name + 1, &[if words[name] == "bitcast" { "<" } else { "(" }]);
        if !is_call || !constant::is_lacking(words[name]) || self.meanings[name] != Meaning::Other {
            return None;
        }
        let open = name + words[name..].iter().take(LONGEST_HEAD).position(|&word| word == "(")?;
        let close = self.closers[open];
        let ends = siblings(open + 1..close, &self.closers).filter(|&at| words[at] == ",").chain([close]);
        let ranges = ends.scan(open, |start, end| Some(std::mem::replace(start, end) + 1..end));
        Some((open, ranges.filter(|range| !range.is_empty()).collect()))
    }

    /// The last token of the call that starts here, and its value. Outside a constant, a struct is left to the device.
    fn call(&mut self, name: usize, is_in_constant: bool) -> Option<(usize, String)> {
        let (tokens, (open, ranges)) = (self.tokens, self.arguments(name)?);
        let (function, close) = (tokens.words[name], self.closers[open]);
        let mut arguments: Vec<_> = ranges.into_iter().map(|range| self.excerpt(range)).collect::<Option<_>>()?;
        if function == "bitcast" {
            let ty = self.excerpt(name + 2..open - 1)?;
            arguments.push(Excerpt { text: ty.text + "()", ..ty });
        }
        let arguments = self.evaluate(&arguments)?;
        let Some(members) = constant::members(function, &arguments) else {
            return Some((close, constant::call(function, &arguments)?.written()?));
        };
        if let Some((_, member)) = members.iter().find(|(member, _)| tokens.has(close + 1, &[".", member])) {
            return Some((close + 2, member.written()?));
        }
        let [(first, a), (second, b)] = is_in_constant.then_some(members)?;
        let [a_type, b_type] = [&a, &b].map(|member| member.type_with(member.concrete_scalar()));
        let name = format!("gpu_wgsl_{function}_{}", a_type.replace(['<', '>'], "_"));
        self.structs.insert(name.clone(), format!("\nstruct {name} {{ {first}: {a_type}, {second}: {b_type} }}"));
        Some((close, format!("{name}({}, {})", a.written()?, b.written()?)))
    }

    /// The tokens of the `1.0` in `ldexp(1.0, n)`, and the same as an f32, which naga forgets to make it.
    fn scaled_number(&mut self, name: usize) -> Option<(usize, usize, String)> {
        let first = self.arguments(name).filter(|_| self.tokens.words[name] == "ldexp")?.1.into_iter().next()?;
        let number = self.excerpt(first.clone())?;
        let number = self.evaluate(&[number])?.pop().filter(|number| number.scalar.is_abstract())?;
        Some((first.start, first.end - 1, Constant { scalar: Scalar::F32, ..number }.written()?))
    }

    /// Some tokens with their own calls folded, unless they name what is not constant.
    fn excerpt(&mut self, range: Range<usize>) -> Option<Excerpt> {
        let words = &self.tokens.words;
        let (mut excerpt, mut at) = (Excerpt::default(), range.start);
        while at < range.end {
            let (last, written) = match self.meanings[at] {
                Meaning::Runtime(_) => return None,
                Meaning::Constant(keyword) => {
                    excerpt.needs.push(keyword);
                    (at, format!("{DECLARED}{keyword}"))
                }
                Meaning::Other if self.arguments(at).is_some() => self.call(at, true)?,
                Meaning::Other => (at, words[at].to_owned()),
            };
            excerpt.text.extend([&written, self.tokens.gap(last)]);
            at = last + 1;
        }
        Some(excerpt)
    }

    fn declaration(&mut self, keyword: usize) -> Option<Rc<Excerpt>> {
        if let Some(known) = self.declarations.get(&keyword) {
            return known.clone();
        }
        self.declarations.insert(keyword, None);
        let mut excerpt = self.excerpt(extent(&self.tokens.words, keyword)?)?;
        excerpt.needs.retain(|&needed| needed != keyword);
        excerpt.needs.iter().try_for_each(|&needed| self.declaration(needed).map(drop))?;
        // With its value in place, a constant brings no long chain of others into each module that needs it.
        if self.tokens.words[keyword] == "const" && !excerpt.needs.is_empty() {
            self.declarations
                .insert(keyword, Some(Rc::new(Excerpt { text: excerpt.text.clone(), needs: excerpt.needs.clone() })));
            let name = format!("{DECLARED}{keyword}");
            let value = self.evaluate(&[Excerpt { text: name.clone(), needs: vec![keyword] }]);
            if let Some(value) = value.and_then(|values| values[0].written()) {
                excerpt = Excerpt { text: format!("const {name} = {value};"), needs: Vec::new() };
            }
        }
        self.declarations.entry(keyword).insert_entry(Some(excerpt.into())).get().clone()
    }

    fn evaluate(&mut self, expressions: &[Excerpt]) -> Option<Vec<Constant>> {
        let mut pending: Vec<_> = expressions.iter().flat_map(|expression| expression.needs.clone()).collect();
        let mut needed = BTreeMap::new();
        while let Some(keyword) = pending.pop() {
            let declaration = self.declaration(keyword)?;
            if needed.insert(keyword, declaration.clone()).is_none() {
                self.budget = self.budget.saturating_sub(declaration.text.len());
                pending.extend(declaration.needs.iter().filter(|_| self.budget > 0));
            }
        }
        let mut text: String =
            needed.values().map(|it| &it.text).chain(self.structs.values()).map(String::as_str).collect();
        // naga drops a constant of an abstract type. A zero like it has the same shape, and fits any concrete type.
        for (at, Excerpt { text: value, .. }) in expressions.iter().enumerate() {
            text += &format!("const {ARGUMENT}{at} = {value}; var<private> {ARGUMENT}{at}_zero = {ARGUMENT}{at} * 0;");
        }
        let mut module = self.parse(&text)?;
        let (mut shapes, typed) = (Vec::new(), text.len());
        for at in 0..expressions.len() {
            let zero = Some(format!("{ARGUMENT}{at}_zero"));
            let zero = &module.global_variables[module.global_variables.fetch_if(|variable| variable.name == zero)?];
            let mut shape = zero_of(&module.types[zero.ty].inner).filter(|zero| zero.scalar.width <= 4)?;
            let mut name = format!("{ARGUMENT}{at}");
            if find(&module, &name).is_none() {
                let is_float = shape.scalar == Scalar::F32;
                shape.scalar = if is_float { Scalar::ABSTRACT_FLOAT } else { Scalar::ABSTRACT_INT };
                text += &format!(
                    "const {name}_wide: {} = {name};",
                    shape.type_with(if is_float { Scalar::F64 } else { Scalar::I64 })
                );
                name += "_wide";
            }
            shapes.push((name, shape));
        }
        if text.len() > typed {
            module = self.parse(&text)?;
        }
        let filled = shapes.into_iter().map(|(name, shape)| {
            let numbers = numbers(&module, find(&module, &name)?).filter(|all| all.len() == shape.numbers.len())?;
            Some(Constant { numbers, ..shape })
        });
        filled.collect()
    }

    fn parse(&self, declarations: &str) -> Option<Module> {
        let tokens = Tokens::new(declarations).ok().filter(|_| self.budget > 0)?;
        let declarations = Edits::new(vectors::flatten(&tokens, &tokens.closers())).apply(declarations);
        parse_bounded(&format!("{ENABLE_F64}enable f16;{declarations}"))
    }
}

fn find(module: &Module, name: &str) -> Option<Handle<Expression>> {
    module.constants.iter().find(|(_, constant)| constant.name.as_deref() == Some(name)).map(|(_, found)| found.init)
}

fn zero_of(ty: &TypeInner) -> Option<Constant> {
    let (scalar, columns, rows) = match *ty {
        TypeInner::Scalar(scalar) => (scalar, 0, 1),
        TypeInner::Vector { size, scalar } => (scalar, 0, size as usize),
        TypeInner::Matrix { columns, rows, scalar } => (scalar, columns as usize, rows as usize),
        _ => return None,
    };
    Some(Constant { scalar, columns, numbers: vec![0.0; columns.max(1) * rows] })
}

fn numbers(module: &Module, expression: Handle<Expression>) -> Option<Vec<f64>> {
    Some(match module.global_expressions[expression] {
        Expression::Literal(Literal::F16(x)) => vec![x.into()],
        Expression::Literal(Literal::F32(x)) => vec![x.into()],
        Expression::Literal(Literal::F64(x)) => vec![x],
        Expression::Literal(Literal::I32(x)) => vec![x.into()],
        Expression::Literal(Literal::U32(x)) => vec![x.into()],
        Expression::Literal(Literal::I64(x)) if x.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS => vec![x as f64],
        Expression::ZeroValue(ty) => zero_of(&module.types[ty].inner)?.numbers,
        Expression::Splat { size, value } => numbers(module, value)?.repeat(size as usize),
        Expression::Compose { ref components, .. } => {
            components.iter().map(|&component| numbers(module, component)).collect::<Option<Vec<_>>>()?.concat()
        }
        _ => return None,
    })
}
