//! Codex's settings.

use serde_json::Value;
use toml_edit::{Array, DocumentMut, Item};

use super::client::{Found, Replacement, Settings};

const SERVERS: &str = "mcp_servers";

pub struct TomlFile {
    document: DocumentMut,
    /// The servers' names, in the file's order.
    names: Vec<String>,
    values: Value,
}

impl TomlFile {
    pub fn parse(text: &str) -> Result<Self, String> {
        // The parser's own words would quote the line, which may hold a secret.
        let at = |offset: usize| text.get(..offset).unwrap_or_default().matches('\n').count() + 1;
        let refuse = |message: &str, span: Option<std::ops::Range<usize>>| {
            format!("it is not TOML: {message}, on line {}", span.map_or(1, |it| at(it.start)))
        };
        let document: DocumentMut =
            text.parse().map_err(|it: toml_edit::TomlError| refuse(it.message(), it.span()))?;
        let values = toml::from_str(text).map_err(|it| refuse(it.message(), it.span()))?;
        let servers = document
            .get(SERVERS)
            .and_then(Item::as_table_like)
            .into_iter()
            .flat_map(|it| it.iter());
        let names = servers.map(|(name, _)| name.to_owned()).collect();
        Ok(Self { document, names, values })
    }
}

impl Settings for TomlFile {
    fn entries(&self) -> Vec<Found> {
        let entry = |name: &String| {
            self.values.get(SERVERS).and_then(|all| all.get(name)).cloned().unwrap_or_default()
        };
        self.names
            .iter()
            .map(|name| Found { name: name.clone(), entry: entry(name), project: None })
            .collect()
    }

    fn replace(&mut self, place: usize, replacement: &Replacement) {
        let entry = self
            .names
            .get(place)
            .and_then(|name| self.document.get_mut(SERVERS)?.get_mut(name)?.as_table_like_mut());
        let Some(entry) = entry else { return };
        for (key, value) in replacement {
            let new: toml_edit::Value = match value {
                Some(Value::Array(items)) => {
                    Array::from_iter(items.iter().filter_map(Value::as_str)).into()
                }
                Some(text) => text.as_str().unwrap_or_default().into(),
                None => {
                    entry.remove(key);
                    continue;
                }
            };
            match entry.get_mut(key).and_then(Item::as_value_mut) {
                // Its comments stay.
                Some(old) => *old.decor_mut() = std::mem::replace(old, new).decor().clone(),
                None => drop(entry.insert(key, new.into())),
            }
        }
    }

    fn to_text(&self) -> String {
        self.document.to_string()
    }
}
