//! naga's time grows with the square of a function's length. So runs of a long function's statements become functions
//! of their own, and the names that those share become private variables, which is sound since WGSL has no recursion.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use naga::common::wgsl::TypeContext;

use super::probes::parse_bounded;
use super::scopes::{Meaning, extent, meanings};
use super::tokens::{Tokens, siblings};

/// In tokens. At the longer length, the square takes about as long as the rest.
const PIECE: Range<usize> = 32..4096;
const PROBE: &str = "gpu_wgsl_probe";

/// The same module in short functions, if it has long ones. A mistake in it may give none, or show in the result.
pub fn cut(text: &str) -> Option<String> {
    let tokens = Tokens::new(text).ok()?;
    let (words, closers) = (&tokens.words, tokens.closers());
    let outermost: Vec<_> = siblings(0..words.len(), &closers).collect();
    let functions = outermost.iter().enumerate().filter(|&(_, &at)| words[at] == "fn").filter_map(|(position, &at)| {
        let open = *outermost[position..].iter().find(|&&at| words[at] == "{")?;
        Some(Function { parameters: at + 3..*closers.get(at + 2)?, body: open + 1..closers[open] })
    });
    let functions: Vec<_> = functions.collect();
    let long: Vec<_> = functions.iter().filter(|function| function.body.len() > 2 * PIECE.end).collect();
    long.first()?;
    let meanings = meanings(&tokens, &closers, true);
    let written = words.iter().map(|&word| word.to_owned()).collect();
    let mut cutter = Cutter { tokens: &tokens, closers, meanings, written, added: String::new() };
    let (mut outline, mut done) = (String::new(), 0);
    for Function { body, .. } in &functions {
        outline += &cutter.text(done..body.start);
        done = body.end;
    }
    outline += &cutter.text(done..words.len());
    long.into_iter().try_for_each(|function| cutter.cut(function, &outline))?;
    Some(cutter.text(0..words.len()) + &cutter.added)
}

/// Its tokens, without the brackets.
struct Function {
    parameters: Range<usize>,
    body: Range<usize>,
}

/// The types of a function's names that a private variable can stand for, by the place of their declaration.
type Types = BTreeMap<usize, String>;

struct Cutter<'a> {
    tokens: &'a Tokens<'a>,
    closers: Vec<usize>,
    meanings: Vec<Meaning>,
    /// What each token becomes.
    written: Vec<String>,
    /// New declarations of the module.
    added: String,
}

fn name_of(declaration: usize) -> String {
    format!("gpu_wgsl_local{declaration}")
}

impl Cutter<'_> {
    fn text(&self, range: Range<usize>) -> String {
        range.flat_map(|at| [self.written[at].as_str(), self.tokens.gap(at)]).collect()
    }

    /// Replaces some tokens, and gives what they were.
    fn replace(&mut self, range: Range<usize>, new: String) -> String {
        let old = self.text(range.clone());
        self.written[range.clone()].fill(String::new());
        self.written[range.start] = new;
        old
    }

    /// The declaration in a function that a token names.
    fn local(&self, function: &Function, at: usize) -> Option<usize> {
        let Meaning::Runtime(declaration) = self.meanings[at] else { return None };
        (function.parameters.start..function.body.end).contains(&declaration).then_some(declaration)
    }

    /// `outline` is the module with its functions empty.
    fn cut(&mut self, function: &Function, outline: &str) -> Option<()> {
        let words = &self.tokens.words;
        for at in function.parameters.start..function.body.end {
            match self.meanings[at] {
                Meaning::Runtime(place) | Meaning::Constant(place) if function.body.contains(&place) => {
                    self.written[at] = name_of(place);
                }
                Meaning::Runtime(place) if function.parameters.contains(&place) => self.written[at] = name_of(place),
                _ => {}
            }
        }
        let earlier = self.added.len();
        for keyword in function.body.clone().filter(|&at| words[at] == "const") {
            let constant = self.replace(extent(words, keyword)?, String::new());
            self.added += &constant;
        }
        let mut types = self.types(function, &(outline.to_owned() + &self.added[earlier..]))?;
        for at in function.body.clone() {
            // A pointer says which address space it is into, and only a variable may be assigned to.
            let is_pointed_at = matches!(words[at - 2..at], ["(" | "," | "=", "&"]);
            if let Some(local) = self.local(function, at)
                && (is_pointed_at || (words[local] != "var" && matches!(words[at - 1], ";" | "{" | "}")))
            {
                types.remove(&local);
            }
        }
        let mut pieces = Vec::new();
        self.find_pieces(function, function.body.clone(), &types, &mut pieces);
        let piece_of = |at: usize| {
            let next = pieces.partition_point(|piece: &Range<usize>| piece.end <= at);
            pieces.get(next).filter(|piece| piece.contains(&at))
        };
        let shared =
            function.body.clone().filter_map(|at| self.local(function, at).filter(|&to| piece_of(to) != piece_of(at)));
        for local in shared.collect::<BTreeSet<_>>() {
            self.make_private(function, local, types.get(&local)?)?;
        }
        for piece in pieces {
            let name = format!("gpu_wgsl_piece{}", piece.start);
            let statements = self.replace(piece, format!("{name}();"));
            self.added += &format!("fn {name}() {{ {statements} }}");
        }
        Some(())
    }

    fn make_private(&mut self, function: &Function, local: usize, ty: &str) -> Option<()> {
        let (words, name) = (&self.tokens.words, name_of(local));
        self.added += &format!("var<private> {name}: {ty};");
        if function.parameters.contains(&local) {
            self.written[local] = format!("{name}_given");
            self.written[function.body.start - 1] += &format!("{name} = {name}_given;");
        } else {
            let end = (local..function.body.end).find(|&at| matches!(words[at], "=" | ";"))?;
            self.replace(local..end, if words[end] == "=" { name } else { format!("{name} = {ty}()") });
        }
        Some(())
    }

    /// Has naga read the declarations alone, a piece at a time, each after variables for the earlier names in it.
    fn types(&self, function: &Function, outline: &str) -> Option<Types> {
        let (words, mut types) = (&self.tokens.words, Types::new());
        let parameters = siblings(function.parameters.clone(), &self.closers).filter(|&at| words[at + 1] == ":");
        let declared = function.body.clone().filter(|&at| matches!(words[at], "let" | "var"));
        let mut pending = parameters.chain(declared).peekable();
        while pending.peek().is_some() {
            let (mut statements, mut length) = (BTreeMap::new(), 0);
            // Each probe repeats the outline.
            while let Some(local) = pending.next_if(|_| length < PIECE.end.max(outline.len() / 8)) {
                length += self.declare(function, local, &types, &mut statements)?;
            }
            let (parameters, statements) = (self.text(function.parameters.clone()), statements.into_values());
            let statements: String = statements.collect();
            let text = format!("{outline} fn {PROBE}({parameters}) {{ {statements} }}");
            let module = parse_bounded(&text)?;
            let (_, probe) = module.functions.iter().find(|(_, function)| function.name.as_deref() == Some(PROBE))?;
            let variables = probe.local_variables.iter().map(|(_, variable)| (&variable.name, variable.ty));
            for (name, ty) in variables.chain(probe.arguments.iter().map(|argument| (&argument.name, argument.ty))) {
                let place =
                    name.as_ref().and_then(|name| name.trim_start_matches(|c: char| !c.is_ascii_digit()).parse().ok());
                // The structs that built-in functions give have names that no text may use.
                let spelling = Some(module.to_ctx().type_to_string(ty)).filter(|spelling| !spelling.contains("__"));
                types.extend(place.zip(spelling).filter(|_| module.types[ty].inner.pointer_space().is_none()));
            }
        }
        Some(types)
    }

    /// Adds a declaration to a probe, with those that it needs, and gives its length.
    fn declare(
        &self,
        function: &Function,
        local: usize,
        types: &Types,
        statements: &mut BTreeMap<usize, String>,
    ) -> Option<usize> {
        if function.parameters.contains(&local) || statements.contains_key(&local) {
            return Some(0);
        }
        if let Some(ty) = types.get(&local) {
            statements.insert(local, format!("var {}: {ty};", name_of(local)));
            return Some(0);
        }
        let (words, range) = (&self.tokens.words, extent(&self.tokens.words, local)?);
        let value = range.clone().skip_while(|&at| words[at] != "=").skip(1);
        let mut value = value.filter(|&at| !matches!(words[at], "(" | ")"));
        let is_variable =
            |other| types.contains_key(&other) || statements.get(&other).is_some_and(|it| it.starts_with("var"));
        let may_be_pointer = match [value.next(), value.next()] {
            [Some(only), Some(end)] if words[end] == ";" => {
                self.local(function, only).is_some_and(|it| !is_variable(it))
            }
            [first, _] => first.is_some_and(|first| words[first] == "&"),
        };
        let keyword = if may_be_pointer { words[local] } else { "var" };
        statements.insert(local, format!("{keyword} {}", self.text(local + 1..range.end)));
        let named: HashSet<_> = range.clone().filter_map(|at| self.local(function, at)).collect();
        named
            .into_iter()
            .try_fold(range.len(), |length, other| Some(length + self.declare(function, other, types, statements)?))
    }

    /// Finds the runs of a block's statements that can move, and those within its statements that cannot, in order.
    fn find_pieces(&self, function: &Function, block: Range<usize>, types: &Types, pieces: &mut Vec<Range<usize>>) {
        let words = &self.tokens.words;
        let outermost: Vec<_> = siblings(block.clone(), &self.closers).collect();
        let ends = |&at: &usize| words[at] == ";" || (words[at] == "{" && words[self.closers[at] + 1] != "else");
        let mut run = block.start..block.start;
        for heads in outermost.split_inclusive(ends) {
            let statement = heads[0]..self.closers[heads[heads.len() - 1]] + 1;
            let can_move = statement.len() <= PIECE.end && self.can_move(function, statement.clone(), types);
            if !can_move || run.len() > PIECE.end {
                let start = if can_move { statement.start } else { statement.end };
                pieces.extend(Some(std::mem::replace(&mut run, start..start)).filter(|run| run.len() >= PIECE.start));
            }
            run.end = statement.end;
            for &open in heads.iter().filter(|&&at| !can_move && words[at] == "{") {
                self.find_pieces(function, open + 1..self.closers[open], types, pieces);
            }
        }
        pieces.extend(Some(run).filter(|run| run.len() >= PIECE.start));
    }

    /// Whether nothing jumps out of a statement, and each name that it shares with others has a type.
    fn can_move(&self, function: &Function, mut statement: Range<usize>, types: &Types) -> bool {
        let (words, start) = (&self.tokens.words, statement.start);
        statement.all(|at| match words[at] {
            "return" => false,
            "case" | "default" => at > start,
            "break" | "continue" | "continuing" => matches!(words[start], "for" | "while" | "loop"),
            _ => self.local(function, at).is_none_or(|local| local > start || types.contains_key(&local)),
        })
    }
}
