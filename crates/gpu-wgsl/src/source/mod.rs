//! The user's text: what is checked and adapted before naga sees it, and where in it a mistake lies.

mod adapt;
mod alignment;
mod constant;
mod folding;
mod lets;
mod mistake;
mod pieces;
mod probes;
mod respell;
mod scopes;
mod screening;
mod tokens;
mod vectors;

use gpu_core::{Error, ErrorKind, Result};
use naga::valid::{Capabilities, EntryPointError, ModuleInfo, ValidationError, ValidationFlags, Validator};
use naga::{Expression, Function, Module, Span, Statement};

pub use self::adapt::{is_passed, is_stand_in, is_uniform, passed_pointer};
pub use self::mistake::Mistake;
pub use self::respell::SUBGROUP_SIZE;
use self::respell::respell;
use self::screening::{check_expansion, check_nesting};
pub use self::tokens::is_word_character;
use self::tokens::{Edits, Tokens, is_line_break};
use crate::limits::{SOURCE_BYTES, VALUE_SCALARS};
use crate::statements::for_each_statement;

/// Shaders from before naga asked for this use f64 without it.
const ENABLE_F64: &str = "enable wgpu_f64;\n";
/// The one subgroup built-in that naga lacks.
const ELECT: &str = "\nfn subgroupElect() -> bool { return subgroupExclusiveAdd(1u) == 0u; }";

/// A whole module's text, of which one stretch is the user's.
pub struct Source {
    text: String,
    /// The user's text as they wrote it, and the two rounds of changes that made `text` of it.
    original: String,
    edits: [Edits; 2],
    start: usize,
}

impl Source {
    /// The user's text between two halves of a template, which its brackets and comments cannot reach into.
    pub fn new(before: &str, user: &str, after: &str) -> Result<Self> {
        if user.len() > SOURCE_BYTES {
            let message = format!("the source has {} bytes, and the limit is {SOURCE_BYTES}", user.len());
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let user = user.strip_prefix('\u{feff}').unwrap_or(user);
        let refusal =
            |(offset, message): (usize, String)| Error::new(ErrorKind::Compile, locate(user, offset, &message));
        let tokens = Tokens::new(user).map_err(refusal)?;
        check_nesting(&tokens).and_then(|()| check_expansion(&tokens)).map_err(refusal)?;
        let (values, structs) = on_large_stack(|| folding::fold(&tokens, before.is_empty()))?;
        let folded = values.apply(user);
        let tokens = Tokens::new(&folded).map_err(refusal)?;
        let (words, edits) = (&tokens.words, respell(&tokens));
        let lacks_elect =
            words.contains(&"subgroupElect") && !words.windows(2).any(|pair| pair == ["fn", "subgroupElect"]);
        let elect = if lacks_elect { ELECT } else { "" };
        let sizing = words.windows(2).any(|pair| pair == ["@", "subgroup_size"]);
        let sizing = if sizing { format!("\nfn {SUBGROUP_SIZE}(size: u32) {{}}") } else { String::new() };
        let (respelled, attributes) = (edits.apply(&folded), alignment::constants(&tokens));
        let text = format!("{ENABLE_F64}{before}{respelled}\n{after}{elect}{sizing}{structs}{attributes}");
        Ok(Self { text, original: user.into(), edits: [values, edits], start: ENABLE_F64.len() + before.len() })
    }

    /// The module with its long functions cut up, if it has any and is sound. Its spans mean nothing.
    pub fn parse_in_pieces(&self) -> Option<Module> {
        // A loop's body must stay whole, to be searched for what it indexes with `i`.
        let text = (self.start == ENABLE_F64.len()).then(|| pieces::cut(&self.text))??;
        probes::oversized_zero(&text).is_none().then(|| parse_and_validate(&text).ok())?
    }

    pub fn parse(&self) -> Result<Module, Mistake> {
        if let Some(at) = probes::oversized_zero(&self.text) {
            let message = format!("a type here is past the limit of {VALUE_SCALARS} scalars in a value, or of 2 GiB");
            return Err(Mistake::new(point(at), message));
        }
        parse_and_validate(&self.text).or_else(|mistake| self.parse_around(mistake)).map_err(|mut mistake| {
            if self.offsets(&mistake).next().is_none() {
                mistake.spans.extend(probes::failing_statement(&self.text).map(point));
            }
            mistake
        })
    }

    /// The same module with its `let`s as variables, if the mistake may be none then.
    pub fn parse_around(&self, mistake: Mistake) -> Result<Module, Mistake> {
        if mistake.is_of_constant
            && let Ok(tokens) = Tokens::new(&self.text)
        {
            return parse_and_validate(&lets::as_variables(&tokens));
        }
        Err(mistake)
    }

    /// A mistake's places, counted from the start of the user's text as they wrote it.
    fn offsets(&self, mistake: &Mistake) -> impl Iterator<Item = usize> {
        let offsets = mistake.spans.iter().filter_map(|span| span.to_range()?.start.checked_sub(self.start));
        offsets.map(|offset| self.edits.iter().rfold(offset, |offset, edits| edits.origin(offset)))
    }

    /// The mistake, at its first place within the user's text. One that shows only later is put at the text's end.
    pub fn explain(&self, mistake: &Mistake) -> Error {
        let end = self.original.trim_end().len();
        let offsets: Vec<_> = self.offsets(mistake).collect();
        let offset = offsets.iter().copied().find(|&offset| offset < end).or(offsets.first().map(|_| end));
        let message = offset.map_or(mistake.message.clone(), |at| locate(&self.original, at, &mistake.message));
        Error::new(ErrorKind::Compile, message)
    }

    /// Runs a step of the compiler, and explains its mistake.
    pub fn compile<T: Send>(&self, work: impl FnOnce() -> Result<T, Mistake> + Send) -> Result<T> {
        on_large_stack(work)?.map_err(|mistake| self.explain(&mistake))
    }
}

/// Runs work that recurses on the source, on a stack that the limits cannot exhaust.
fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    const STACK_BYTES: usize = 256 << 20;
    let failure = |message: String| Error::new(ErrorKind::Compile, message);
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| failure(format!("cannot start the WGSL compiler: {error}")))?;
        thread.join().map_err(|_| failure("the WGSL compiler panicked on this shader".into()))
    })
}

fn parse_and_validate(text: &str) -> Result<Module, Mistake> {
    let mut module = naga::front::wgsl::parse_str(text)?;
    Tokens::new(text).map_or(Ok(()), |tokens| alignment::lay_out(&mut module, &tokens))?;
    adapt::adapt(&mut module)?;
    validate(&module)?;
    Ok(module)
}

pub fn validate(module: &Module) -> Result<ModuleInfo, Mistake> {
    let capabilities = Capabilities::all() - Capabilities::SHADER_INT16;
    Validator::new(ValidationFlags::all(), capabilities).validate(module).map_err(|error| {
        if let ValidationError::EntryPoint { name, source: EntryPointError::ForbiddenStageOperations, .. } =
            error.as_inner()
            && let Some(entry) = module.entry_points.iter().find(|entry| entry.function.name.as_ref() == Some(name))
            && let Some(span) = fragment_operation(module, &entry.function)
        {
            return Mistake::new(span, "only a fragment shader can do this");
        }
        (*error).into()
    })
}

/// A `discard`, derivative or texture sample that an entry point reaches. naga only says that there is one.
fn fragment_operation(module: &Module, entry: &Function) -> Option<Span> {
    let (mut pending, mut is_seen, mut found) = (vec![entry], vec![false; module.functions.len()], None);
    while let (Some(function), None) = (pending.pop(), found) {
        let expressions = &function.expressions;
        let needs_quads = |expression: &Expression| match *expression {
            Expression::ImageSample { level, .. } => level.implicit_derivatives(),
            _ => matches!(expression, Expression::Derivative { .. }),
        };
        found = expressions.fetch_if(needs_quads).map(|handle| expressions.get_span(handle));
        for_each_statement(&function.body, &mut |statement, span| match *statement {
            Statement::Kill => found = found.or(Some(span)),
            Statement::Call { function, .. } if !std::mem::replace(&mut is_seen[function.index()], true) => {
                pending.push(&module.functions[function]);
            }
            _ => {}
        });
    }
    found
}

fn point(offset: usize) -> Span {
    Span::from(offset..offset + 1)
}

/// `line:column: message`, then the line around that column with a mark under it.
fn locate(text: &str, offset: usize, message: &str) -> String {
    const CONTEXT: usize = 60;
    let (before, after) = text.split_at(text.floor_char_boundary(offset));
    let before = before.replace("\r\n", "\n");
    let line = before.matches(is_line_break).count() + 1;
    let lead = before.rsplit(is_line_break).next().unwrap_or("");
    let column = lead.chars().count();
    let shown = lead.chars().skip(column.saturating_sub(CONTEXT));
    let shown = shown.chain(after.chars().take_while(|&c| !is_line_break(c)).take(CONTEXT));
    let shown: String = shown.map(|c| if c.is_control() { ' ' } else { c }).collect();
    format!("{line}:{}: {message}\n  {shown}\n  {}^", column + 1, " ".repeat(column.min(CONTEXT)))
}
