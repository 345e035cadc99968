//! In WGSL a `let` is never a constant, so dividing by one that holds zero is no mistake. naga's later passes take it
//! for a `const`, which they never do with a `var`.

use super::tokens::Tokens;

/// A text that parses, with `var` for each `let` that cannot hold a pointer or a texture. Offsets stay as they are.
pub fn as_variables(tokens @ Tokens { text, words, starts }: &Tokens<'_>) -> String {
    let constants = tokens.declared_by(&["const", "override"]);
    let is_number = |word: &str| word.starts_with(|c: char| c.is_ascii_digit()) || matches!(word, "true" | "false");
    let mut changed = (*text).to_owned();
    for at in (0..words.len()).filter(|&at| words[at] == "let") {
        let value = words[at..].iter().skip_while(|&&word| word != "=").skip(1);
        let mut value = value.copied().skip_while(|&word| word == "(").filter(|&word| word != ")");
        let holds_numbers = match [value.next(), value.next()] {
            [Some(only), Some(";")] => is_number(only) || constants.contains_key(only),
            [first, _] => first != Some("&"),
        };
        if holds_numbers {
            changed.replace_range(starts[at]..starts[at] + "let".len(), "var");
        }
    }
    changed
}
