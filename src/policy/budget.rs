//! The memory that reading one policy may take. Each step is estimated first, so a policy that
//! would take more is refused before the memory is used.

use std::{cell::Cell, collections::HashSet, ops::Range};

use toml::de::DeValue;
use toml_parser::lexer::TokenKind;

use super::{Diagnostic, Result};

/// With the program itself and two copies of the largest text, this stays under 100 MiB.
const MAX_BYTES: usize = 78 << 20;

// What the TOML parser takes. A table's first member allocates a whole node of a B-tree.
const TOKEN: usize = 48;
const TABLE: usize = 1150;
const MEMBER: usize = 200;
const ARRAY: usize = 240;
const ITEM: usize = 100;

#[derive(Debug, Default)]
pub struct Budget {
    spent: Cell<usize>,
    is_exceeded: Cell<bool>,
}

impl Budget {
    pub(super) fn left(&self) -> usize {
        MAX_BYTES.saturating_sub(self.spent.get())
    }

    /// Whether an error has said so. Nothing more is read after that.
    pub(super) fn is_exceeded(&self) -> bool {
        self.is_exceeded.get()
    }

    /// Checks that there is room for memory that will soon be freed.
    pub(super) fn check(&self, bytes: usize, span: Range<usize>) -> Result<()> {
        if bytes <= self.left() {
            return Ok(());
        }
        self.is_exceeded.set(true);
        let help =
            "use fewer tables, roles and list entries; a wildcard or a variable can stand for many";
        let place = Some(span.start..span.start);
        Err(Diagnostic::new(place, "the policy would take too much memory to load").help(help))
    }

    pub(super) fn spend(&self, bytes: usize, span: Range<usize>) -> Result<()> {
        self.check(bytes, span)?;
        self.spent.set(self.spent.get() + bytes);
        Ok(())
    }
}

/// Returns what parsing the text takes for a moment, and what its values then keep.
pub fn to_parse(text: &str) -> (usize, usize) {
    let (mut tokens, mut kept) = (0, text.len());
    let (mut depth, mut is_in_value, mut is_table_empty) = (0_usize, false, true);
    let (mut header, mut lists) = (None, HashSet::new());
    for token in toml_parser::Source::new(text).lex() {
        tokens += TOKEN;
        match (token.kind(), header) {
            (TokenKind::RightSquareBracket, Some(start)) => {
                kept +=
                    header_size(text.get(start..token.span().start()).unwrap_or(""), &mut lists);
                (header, is_table_empty) = (None, true);
            }
            (_, Some(_)) => {}
            (TokenKind::LeftSquareBracket, _) if !is_in_value => {
                header = Some(token.span().start())
            }
            (TokenKind::LeftSquareBracket, _) => (depth, kept) = (depth + 1, kept + ARRAY),
            (TokenKind::LeftCurlyBracket, _) => (depth, is_table_empty) = (depth + 1, true),
            (TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket, _) => {
                depth = depth.saturating_sub(1);
            }
            (TokenKind::Equals, _) => {
                kept += if std::mem::take(&mut is_table_empty) { TABLE } else { MEMBER };
                is_in_value = true;
            }
            (TokenKind::Dot, _) => kept += TABLE,
            (TokenKind::Comma, _) => kept += ITEM,
            (TokenKind::Newline, _) if depth == 0 => is_in_value = false,
            _ => {}
        }
    }
    // Tokens after a header that is never closed may all be names of tables.
    (if header.is_some() { tokens * (TABLE / TOKEN) } else { tokens }, kept)
}

/// Each dot may open a table, except when `[[roles.NAME.allow]]` adds to a list that is there.
fn header_size<'t>(header: &'t str, lists: &mut HashSet<&'t str>) -> usize {
    let dots = header.matches('.').count();
    match (header.starts_with("[["), dots) {
        (true, 2) if !lists.insert(header) => return ITEM,
        // A new item of an outer list has tables of its own.
        (true, 0 | 1) => lists.clear(),
        _ => {}
    }
    dots * TABLE + MEMBER
}

/// Returns the size of a copy of the value.
pub fn to_copy(value: &DeValue<'_>) -> usize {
    match value {
        DeValue::Table(members) if !members.is_empty() => {
            TABLE + members.values().map(|it| MEMBER + to_copy(it.get_ref())).sum::<usize>()
        }
        DeValue::Array(items) => items.iter().map(|it| ITEM + to_copy(it.get_ref())).sum(),
        other => other.as_str().map_or(0, str::len),
    }
}

/// Returns the size of the rule, test or variables that are made of the value, as measured.
pub fn to_keep(value: &DeValue<'_>) -> usize {
    match value {
        DeValue::Table(members) => {
            // These two become a map or a box of their own.
            let size =
                |key: &str| key.len() + if matches!(key, "vars" | "each") { 640 } else { 80 };
            members.iter().map(|(key, it)| size(key.get_ref()) + to_keep(it.get_ref())).sum()
        }
        DeValue::Array(items) => items.iter().map(|it| 40 + to_keep(it.get_ref())).sum(),
        DeValue::String(text) => {
            // A pattern has a piece for each wildcard, each variable and each text between them.
            let texts = text.split(['*', '?', '{']).filter(|text| !text.is_empty()).count();
            let (wildcards, places) = (text.matches(['*', '?']).count(), text.matches('{').count());
            let pieces = 72 * texts + 48 * wildcards + 130 * places;
            // A `deny` may keep a URL in a second spelling.
            let second = if text.contains("://") { 170 + text.len() + pieces } else { 0 };
            100 + 2 * text.len() + pieces + second
        }
        _ => 110,
    }
}
