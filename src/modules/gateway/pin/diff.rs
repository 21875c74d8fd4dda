//! How a server differs from its pin, for a person to read.

use crate::domain::text::{escape_unseen, printable};
use crate::protocol::{Json, JsonBuf, Object};

/// Characters shown of each value, and of the part before its first difference.
const SHOWN: usize = 240;
const LEAD: usize = 60;

/// Returns lines that are safe for a terminal: `+ added`, `- removed`, or `~ changed: old -> new`.
pub fn differences(pinned: &Object, actual: &Object) -> Vec<String> {
    let mut lines = Vec::new();
    compare("", pinned, actual, &mut lines);
    lines.iter().map(|line| printable(&escape_unseen(line))).collect()
}

fn compare(above: &str, pinned: &Object, actual: &Object, lines: &mut Vec<String>) {
    for name in pinned.keys().chain(actual.keys().filter(|name| !pinned.contains_key(*name))) {
        let place = format!("{above}{}", excerpt(name, 0));
        match (pinned.get(name).map(JsonBuf::json), actual.get(name).map(JsonBuf::json)) {
            (Some(old), Some(new)) if old == new => {}
            (Some(old), Some(new)) if old.is_object() && new.is_object() => {
                compare(&(place + " > "), &old.to_object(), &new.to_object(), lines)
            }
            (Some(old), Some(new)) => {
                let (old, new) = (spell(old), spell(new));
                let shared = old.chars().zip(new.chars()).take_while(|(a, b)| a == b).count();
                let from = shared.saturating_sub(LEAD);
                let (old, new) = (excerpt(&old, from), excerpt(&new, from));
                lines.push(format!("~ {place}: {old} -> {new}"));
            }
            (Some(_), None) => lines.push(format!("- {place}")),
            (None, Some(new)) => lines.push(format!("+ {place}: {}", excerpt(&spell(new), 0))),
            _ => {}
        }
    }
}

/// A digest is cut short, or it would be starred out as a key.
fn spell(value: Json<'_>) -> String {
    let is_hex = |text: &&str| text.len() == 64 && text.bytes().all(|b| b.is_ascii_hexdigit());
    match value.as_str().as_deref().and_then(|text| text.strip_prefix("sha256:")).filter(is_hex) {
        Some(digits) => format!("sha256:{digits:.12}…"),
        None => value.text().into(),
    }
}

fn excerpt(text: &str, from: usize) -> String {
    let shown: String = text.chars().skip(from).take(SHOWN).collect();
    let dots = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{shown}{}", dots(from > 0), dots(text.chars().nth(from + SHOWN).is_some()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_far_into_a_text_or_invisible_is_shown() {
        let tools = |tools| JsonBuf::from(json!({ "tools": tools })).json().to_object();
        let long = "x".repeat(1000);
        let old = tools(json!({ "a": { "description": long }, "b": 1 }));
        let new =
            tools(json!({ "a": { "description": format!("{long}\u{e0041}\u{1b}") }, "c": 2 }));
        let lead = "x".repeat(LEAD);
        let changed =
            format!(r#"~ tools > a > description: …{lead}" -> …{lead}\udb40\udc41\u001b""#);
        assert_eq!(differences(&old, &new), [&changed, "- tools > b", "+ tools > c: 2"]);
    }
}
