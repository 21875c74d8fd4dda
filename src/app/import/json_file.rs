//! Settings in JSON, which may have comments and trailing commas.

use std::collections::HashSet;
use std::path::Path;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

use super::client::{Client, Found, Replacement, Settings};

pub struct JsonFile {
    root: CstRootNode,
    top: CstObject,
    /// Each server's member, and its project if it has one.
    servers: Vec<(CstObjectProp, Option<String>)>,
}

impl JsonFile {
    pub fn parse(text: &str) -> Result<Self, String> {
        // A client would refuse a missing comma, and so we must not guess where it belongs.
        let options = ParseOptions {
            allow_missing_commas: false,
            allow_loose_object_property_names: false,
            allow_single_quoted_strings: false,
            ..ParseOptions::default()
        };
        let root = CstRootNode::parse(text, &options)
            .map_err(|error| format!("it is not JSON: {error}"))?;
        let top = root.object_value().ok_or("it is not a JSON object")?;
        check_keys(&top.clone().into())?;
        let tables = [
            top.object_value("mcpServers"),
            top.object_value("servers"),
            servers_in_settings(&top).or_else(|| top.object_value("mcp")),
        ];
        let projects = top.object_value("projects").into_iter().flat_map(|it| it.properties());
        let in_projects = projects.filter_map(|it| {
            Some((it.object_value()?.object_value("mcpServers")?, it.decoded_name()))
        });
        let tables = tables.into_iter().flatten().map(|it| (it, None)).chain(in_projects);
        let servers = tables
            .flat_map(|(table, project)| {
                table.properties().into_iter().map(move |it| (it, project.clone()))
            })
            .collect();
        Ok(Self { root, top, servers })
    }

    pub fn client(&self, file: &Path) -> Client {
        let has = |key| self.top.object_value(key);
        match file.file_name().and_then(|it| it.to_str()).unwrap_or_default() {
            _ if has("servers").is_some() || servers_in_settings(&self.top).is_some() => {
                Client::VsCode
            }
            _ if has("mcp").is_some() => Client::OpenCode,
            "claude_desktop_config.json" => Client::ClaudeDesktop,
            "mcp.json" if file.parent().is_some_and(|it| it.ends_with(".cursor")) => Client::Cursor,
            _ if ["${env:", "${workspaceFolder", "${userHome"]
                .iter()
                .any(|it| self.to_text().contains(it)) =>
            {
                Client::Cursor
            }
            _ => Client::ClaudeCode,
        }
    }
}

/// VS Code's own settings have their servers one level down. With a `type`, that member is an OpenCode
/// server that is named `servers`.
fn servers_in_settings(top: &CstObject) -> Option<CstObject> {
    top.object_value("mcp")?.object_value("servers").filter(|it| it.get("type").is_none())
}

/// A client would take the last of two, and its owner may believe that it has both.
fn check_keys(node: &CstNode) -> Result<(), String> {
    let mut known = HashSet::new();
    let members = node.as_object().into_iter().flat_map(|it| it.properties());
    for member in members {
        let name = member.decoded_name().ok_or("a key has a bad escape")?;
        if let Some(name) = known.replace(name) {
            return Err(format!("the key {name:?} is there twice; remove one"));
        }
        member.value().map_or(Ok(()), |value| check_keys(&value))?;
    }
    Ok(())
}

impl Settings for JsonFile {
    fn entries(&self) -> Vec<Found> {
        let read = |(member, project): &(CstObjectProp, Option<String>)| Found {
            name: member.decoded_name().unwrap_or_default(),
            entry: member.to_serde_value().unwrap_or_default(),
            project: project.clone(),
        };
        self.servers.iter().map(read).collect()
    }

    fn replace(&mut self, place: usize, replacement: &Replacement) {
        let Some(entry) = self.servers.get(place).and_then(|(member, _)| member.object_value())
        else {
            return;
        };
        for (key, value) in replacement {
            match (entry.get(key), value.as_ref().map(input_of)) {
                (Some(member), Some(value)) => member.set_value(value),
                (Some(member), None) => member.remove(),
                (None, Some(value)) => drop(entry.append(key, value)),
                (None, None) => {}
            }
        }
    }

    fn to_text(&self) -> String {
        self.root.to_string()
    }
}

fn input_of(value: &Value) -> CstInputValue {
    match value {
        Value::Array(items) => CstInputValue::Array(items.iter().map(input_of).collect()),
        Value::Object(members) => CstInputValue::Object(
            members.iter().map(|(name, it)| (name.clone(), input_of(it))).collect(),
        ),
        text => text.as_str().unwrap_or_default().into(),
    }
}
