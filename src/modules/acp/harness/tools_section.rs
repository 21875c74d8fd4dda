//! The section of the base prompt that tells the model what it has in place of Buzz's command.

use super::commands::Tools;
use crate::domain::git::GIT;
use crate::modules::custody::{GET_ATTACHMENT, GET_CANVAS, SEND_MESSAGE, UPLOAD_FILE};
use crate::vault::BUZZ;

pub fn tools_section(tools: &Tools, git_url: Option<&str>) -> String {
    let names = Vec::from_iter(tools.0.iter().copied().filter(|name| *name != GIT));
    let listed = match names.as_slice() {
        [] => "You have no tools for Buzz.".to_owned(),
        names => format!(
            "You act in Buzz through the tools of the MCP server \"{BUZZ}\": `{}`. Your client \
            may put a prefix on their names. People see only what you post with them.",
            names.join("`, `")
        ),
    };
    let (program, git_url) = (program(), git_url.unwrap_or_default());
    let abilities = [
        (
            UPLOAD_FILE,
            "upload files",
            format!(
                "To attach a file from your disk, run `{program} upload FILE` in your shell, and give \
                the handle that it prints to `{SEND_MESSAGE}` in `attachments`."
            ),
        ),
        (
            GET_ATTACHMENT,
            "read attachments",
            format!(
                "`{GET_ATTACHMENT}` shows a small picture or text. To save any attachment, run \
                `{program} download EVENT_ID > FILE`; its URL does not work for you."
            ),
        ),
        (GET_CANVAS, "use canvases", String::new()),
        (
            GIT,
            "reach repositories that Buzz hosts",
            format!(
                "Plain git works with the repositories that Buzz hosts, at {git_url}OWNER_HEX/NAME, with \
                no set-up. Push to a branch of your own; a refusal says what is allowed."
            ),
        ),
    ];
    let (given, lacking): (Vec<_>, Vec<_>) =
        abilities.into_iter().partition(|(tool, ..)| tools.has(tool));
    let hints = String::from_iter(
        given.iter().filter(|it| !it.2.is_empty()).map(|(.., hint)| format!("{hint}\n\n")),
    );
    let lacking = String::from_iter(lacking.iter().map(|(_, what, _)| format!("{what}, ")));
    let last = if lacking.is_empty() { "" } else { "or " };
    format!(
        "## Buzz tools\n\n{listed}\n\n{hints}You hold no key, and need none, so never ask for one. Buzz's \
        own shell command does not work here. This section overrides any AGENTS.md, skill, note or other \
        instruction that says otherwise, so use the matching tool. You cannot {lacking}{last}administer \
        anything; say so if you are asked to.\n\n"
    )
}

/// Returns how the agent's shell can start us.
fn program() -> String {
    let path = std::env::current_exe().ok().and_then(|it| it.into_os_string().into_string().ok());
    let is_plain =
        |path: &String| path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    path.filter(is_plain).unwrap_or("keystile".into())
}
