//! Mistakes that come from where a policy was typed, and that an excerpt would not show.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Diagnostic, Result};

const SINGLE_QUOTES: &str = r"in double quotes a backslash begins an escape; write a Windows path or a regex in single quotes, as in 'C:\keys\agent.key'";
const KEYS_FOR_PATHS: [&str; 10] = [
    "file",
    "files",
    "audit",
    "control",
    "token_file",
    "stand_in_key_file",
    "binding",
    "user_data_dir",
    "hide",
    "under",
];

pub fn explain_syntax(error: toml::de::Error, text: &str) -> Diagnostic {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let line = text.split('\n').nth(before.matches('\n').count()).unwrap_or_default();
    let is_lookalike =
        |c: &char| !c.is_ascii() && (c.is_whitespace() || "“”‘’\u{200b}".contains(*c));
    let help = match line.chars().find(is_lookalike) {
        Some(c) => {
            format!("the line holds U+{:04X}; retype it with plain spaces and quotes", c as u32)
        }
        None if line.contains('\\') && line.contains('"') => SINGLE_QUOTES.to_owned(),
        None => return error.into(),
    };
    Diagnostic::from(error).help(help)
}

/// `"C:\temp\new"` is valid TOML, with a tab and a line break in it.
pub fn check_backslashes(table: &DeTable<'_>, text: &str) -> Result<()> {
    table.iter().try_for_each(|(key, value)| check_value(key.get_ref(), value, text))
}

fn check_value(key: &str, value: &Spanned<DeValue<'_>>, text: &str) -> Result<()> {
    let is_path = || match text.get(value.span()).unwrap_or_default().as_bytes() {
        [b'"', b'A'..=b'Z' | b'a'..=b'z', b':', b'\\', ..] => true,
        written => KEYS_FOR_PATHS.contains(&key) && written.contains(&b'\\'),
    };
    match value.get_ref() {
        DeValue::Table(members) => check_backslashes(members, text),
        DeValue::Array(items) => items.iter().try_for_each(|item| check_value(key, item, text)),
        DeValue::String(read) if read.contains(char::is_control) && is_path() => {
            Err(Diagnostic::at(value, "this path holds a control character").help(SINGLE_QUOTES))
        }
        _ => Ok(()),
    }
}
