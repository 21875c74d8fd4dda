//! A policy's text without the insides of its rules and tests. Parsed TOML is some sixty times the
//! size of its text, so each of those is parsed only when it is read.

use std::{borrow::Cow, iter::Peekable, ops::Range};

use toml_parser::Source;
use toml_parser::lexer::{Token, TokenKind};

/// No more names of a key are needed to tell that it lies within a rule.
const MAX_NAMES: usize = 4;

type Key<'t> = Vec<Cow<'t, str>>;

/// One rule or test: a `[[header]]` with its tables, or an inline table in a list.
#[derive(Debug)]
pub struct Item {
    pub span: Range<usize>,
    inside: Range<usize>,
}

/// Returns the text with each item emptied. Offsets stay as they were.
pub fn outline(text: &str, items: &[Item]) -> String {
    let mut outline = String::with_capacity(text.len());
    for Item { inside, .. } in items {
        outline.push_str(text.get(outline.len()..inside.start).unwrap_or_default());
        outline.extend(inside.clone().map(|_| ' '));
    }
    outline.push_str(text.get(outline.len()..).unwrap_or_default());
    outline
}

/// Returns the items in order. It stops where brackets do not match, which the parser then reports.
pub fn find_items(text: &str) -> Vec<Item> {
    let source = Source::new(text);
    let is_needed = |it: &Token| !matches!(it.kind(), TokenKind::Whitespace | TokenKind::Comment);
    let mut tokens = source.lex().filter(is_needed).peekable();
    let (mut items, mut header) = (Vec::new(), Key::new());
    // The list, and the header line, of the item that has not ended yet.
    let mut open: Option<(Key<'_>, Range<usize>)> = None;
    let close =
        |(_, line): (_, Range<usize>), end| Item { span: line.start..end, inside: line.end..end };

    while let Some(start) = tokens.peek().map(|first| first.span().start()) {
        let is_bracket = |it: &Token| it.kind() == TokenKind::LeftSquareBracket;
        let brackets = std::iter::from_fn(|| tokens.next_if(is_bracket)).count();
        let key =
            read_key(source, &mut tokens, if brackets == 0 { header.clone() } else { Key::new() });
        let inline = (brackets == 0 && open.is_none() && is_list(&key)).then_some(&mut items);
        let Some(end) = finish_statement(&mut tokens, brackets, inline) else { return items };
        if brackets == 0 {
            continue;
        }
        let has_ended = |(list, _): &mut (Key<'_>, _)| key == *list || !key.starts_with(list);
        items.extend(open.take_if(has_ended).map(|item| close(item, start)));
        if brackets == 2 && is_list(&key) {
            open = Some((key.clone(), start..end));
        }
        header = key;
    }
    items.extend(open.map(|item| close(item, text.len())));
    items
}

fn is_list(key: &Key<'_>) -> bool {
    match key.as_slice() {
        [top] => top == "tests",
        [top, _, effect] => {
            top == "roles" && (effect == "allow" || effect == "deny" || effect == "ask")
        }
        _ => false,
    }
}

/// Adds the names of a dotted key to `key`.
fn read_key<'t>(
    source: Source<'t>,
    tokens: &mut Peekable<impl Iterator<Item = Token>>,
    mut key: Key<'t>,
) -> Key<'t> {
    use TokenKind::{Atom, BasicString, Dot, LiteralString};
    let is_part = |it: &Token| matches!(it.kind(), Atom | BasicString | LiteralString | Dot);
    while let Some(token) = tokens.next_if(is_part) {
        if let Some(raw) =
            source.get(token).filter(|_| token.kind() != Dot && key.len() < MAX_NAMES)
        {
            let mut name = Cow::Borrowed("");
            raw.decode_key(&mut name, &mut ());
            key.push(name);
        }
    }
    key
}

/// Returns the end of the statement's last line. The tables directly in its list go to `inline`.
fn finish_statement(
    tokens: &mut impl Iterator<Item = Token>,
    mut depth: usize,
    mut inline: Option<&mut Vec<Item>>,
) -> Option<usize> {
    let mut table = None;
    for token in tokens {
        let (start, end) = (token.span().start(), token.span().end());
        match token.kind() {
            TokenKind::LeftCurlyBracket if depth == 1 => (table, depth) = (Some(start), 2),
            TokenKind::LeftCurlyBracket | TokenKind::LeftSquareBracket => depth += 1,
            TokenKind::RightCurlyBracket | TokenKind::RightSquareBracket => {
                depth = depth.checked_sub(1)?;
                if let Some((first, items)) = table.take_if(|_| depth == 1).zip(inline.as_mut()) {
                    items.push(Item { span: first..end, inside: first + 1..start });
                }
            }
            TokenKind::Newline | TokenKind::Eof if depth == 0 => return Some(end),
            _ => {}
        }
    }
    None
}
