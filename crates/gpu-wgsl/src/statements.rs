//! Walks over naga's statements.

use naga::{Block, Span, Statement};

/// Visits each statement, nested ones included.
pub fn for_each_statement<'a>(block: &'a Block, visit: &mut impl FnMut(&'a Statement, Span)) {
    for (statement, &span) in block.span_iter() {
        visit(statement, span);
        inner_blocks(statement).into_iter().for_each(|inner| for_each_statement(inner, visit));
    }
}

pub fn inner_blocks(statement: &Statement) -> Vec<&Block> {
    match statement {
        Statement::Block(block) => vec![block],
        Statement::If { accept, reject, .. } => vec![accept, reject],
        Statement::Loop { body, continuing, .. } => vec![body, continuing],
        Statement::Switch { cases, .. } => cases.iter().map(|case| &case.body).collect(),
        _ => Vec::new(),
    }
}

pub fn inner_blocks_mut(statement: &mut Statement) -> Vec<&mut Block> {
    match statement {
        Statement::Block(block) => vec![block],
        Statement::If { accept, reject, .. } => vec![accept, reject],
        Statement::Loop { body, continuing, .. } => vec![body, continuing],
        Statement::Switch { cases, .. } => cases.iter_mut().map(|case| &mut case.body).collect(),
        _ => Vec::new(),
    }
}
