//! `import`: from a client's MCP settings to a policy, its secrets, and the client's new settings.
//!
//! It runs nothing and expands no variable. A server that cannot be carried stays as it was.

mod advice;
mod client;
mod entry;
mod json_file;
mod output;
mod policy;
mod secrets;
mod toml_file;
mod value;

use std::path::Path;

pub use client::Client;

use crate::os::files;
use client::{Origin, Settings};
use output::{Import, POLICY};

/// Claude Code keeps its history in the same file.
const MAX_BYTES: usize = 16 << 20;

/// Returns what the user is to be told.
pub fn import(file: &Path, out: &Path, client: Option<Client>) -> Result<String, String> {
    let cannot = |why: &dyn std::fmt::Display| format!("cannot import {}: {why}", file.display());
    let text = files::read_text(file, MAX_BYTES).map_err(|it| cannot(&it))?;
    let (file, out) = (
        std::path::absolute(file).map_err(|it| cannot(&it))?,
        std::path::absolute(out).map_err(|it| cannot(&it))?,
    );
    let is_toml = client
        .map_or(file.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml")), |it| {
            it == Client::Codex
        });
    let (found, mut settings): (_, Box<dyn Settings>) = if is_toml {
        (Client::Codex, Box::new(toml_file::TomlFile::parse(&text).map_err(|it| cannot(&it))?))
    } else {
        let json = json_file::JsonFile::parse(&text).map_err(|it| cannot(&it))?;
        (json.client(&file), Box::new(json))
    };
    let origin = Origin { client: client.unwrap_or(found), file };
    let program = std::env::current_exe().map_err(|it| cannot(&it))?;
    let mut import = Import::new(
        origin,
        [program, out.join(POLICY)].map(|it| it.into_os_string().into_string()),
        out,
    )
    .map_err(|it| cannot(&it))?;
    let entries = settings.entries();
    if entries.is_empty() {
        return Err(cannot(
            &"it lists no MCP server under `mcpServers`, `servers`, `mcp` or `mcp_servers`",
        ));
    }
    for (place, found) in entries.iter().enumerate() {
        import.add(found).into_iter().for_each(|replacement| settings.replace(place, &replacement));
    }
    if import.servers.is_empty() {
        return Err(cannot(&format!("no server in it can be carried. {}", import.notes.join(" "))));
    }
    import.write(&settings.to_text()).map_err(|it| cannot(&it))?;
    Ok(advice::of(&import))
}
