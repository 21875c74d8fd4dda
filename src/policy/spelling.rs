//! Writing other people's text into a policy, so that it stays text and a reader sees all of it.

use crate::domain::text::escape_unseen;

pub fn toml_string(text: &str) -> String {
    let spell = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if !c.is_control() && !escape_unseen(c.encode_utf8(&mut [0; 4])).starts_with('\\') => {
            c.into()
        }
        '\0'..='\u{ffff}' => format!("\\u{:04X}", u32::from(c)),
        _ => format!("\\U{:08X}", u32::from(c)),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(spell)))
}

pub fn toml_key(name: &str) -> String {
    let is_bare = !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_bare { name.to_owned() } else { toml_string(name) }
}

pub fn toml_list(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("[{}]", Vec::from_iter(texts.into_iter().map(|it| toml_string(it.as_ref()))).join(", "))
}

/// The values are TOML already.
pub fn toml_table(members: impl IntoIterator<Item = (impl AsRef<str>, String)>) -> String {
    let all = Vec::from_iter(
        members.into_iter().map(|(name, value)| format!("{} = {value}", toml_key(name.as_ref()))),
    );
    if all.is_empty() { "{}".into() } else { format!("{{ {} }}", all.join(", ")) }
}
