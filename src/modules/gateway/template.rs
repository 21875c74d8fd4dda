//! Filling in a URI template (RFC 6570), to see where a completion would lead.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::protocol::Object;

const ESCAPED_IN_A_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

/// Fills in the expressions that have a value, and gives their names. The others stay.
/// Returns `None` if the URI grows past `max`.
pub fn expand<'t>(template: &'t str, vars: &Object, max: usize) -> Option<(String, Vec<&'t str>)> {
    let (mut uri, mut used) = (String::new(), Vec::new());
    for part in template.split_inclusive('}') {
        let (text, expression) = part.split_once('{').unwrap_or((part, ""));
        let names = expression.trim_start_matches(['+', '/', '?', '&']).trim_end_matches('}');
        let names = names.split(',').map(|name| name.trim_end_matches('*'));
        let given: Vec<_> =
            names.filter_map(|it| Some((it, vars.get(it)?.json().as_str()?))).collect();
        uri += if given.is_empty() { part } else { text };
        for (place, (name, value)) in given.into_iter().enumerate() {
            uri += &match (expression.chars().next(), place) {
                (Some('?'), 0) => format!("?{name}="),
                (Some('?' | '&'), _) => format!("&{name}="),
                (Some('/'), _) => "/".into(),
                (_, 0) => String::new(),
                _ => ",".into(),
            };
            uri.extend(utf8_percent_encode(&value, ESCAPED_IN_A_PATH));
            used.push(name);
            if uri.len() > max {
                return None;
            }
        }
    }
    Some((uri, used))
}
