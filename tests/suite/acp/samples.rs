//! Prompts in the harness's two formats. The headers and fields are its own; the prose is ours.

pub const BASE: &str = "You work in a team's chat.

## Buzz CLI

Everything goes through the `buzz` CLI. Auth env vars: `BUZZ_RELAY_URL`, `BUZZ_PRIVATE_KEY`.

### Groups

| `buzz canvas` | `get`, `set` |

## Projects

Start one with `buzz projects create`.

## Manners

- Be brief. Thread answers with `--reply-to <root>`, e.g. under the question.
- Catch up with `buzz messages get --channel <UUID> --since <ts>`. Add guests with `buzz channels add-member`.
1. Share files with `buzz upload file`.

## Workspace Layout

Keep notes in `NOTES/`.";

pub const PERSONA: &str =
    "You are Scout.\n\n## Habits\n\nOlive likes `buzz messages send` for news.";

#[derive(Clone, Copy, Debug)]
pub enum Format {
    OneBlock,
    Tagged,
}

pub const FORMATS: [Format; 2] = [Format::OneBlock, Format::Tagged];

#[derive(Clone)]
pub struct Mention {
    pub channel: &'static str,
    pub channel_name: String,
    pub event: String,
    pub content: String,
    pub memory: String,
    /// A further `p` tag, which the harness prints twice: as JSON, and as it is.
    pub tagged: String,
}

impl Mention {
    pub fn new(channel: &'static str, event: &str) -> Self {
        Self {
            channel,
            channel_name: "general".into(),
            event: event.into(),
            content: "@Scout is the build green?".into(),
            memory: "No core memory found. Make one with `buzz mem set core \"…\"` soon.".into(),
            tagged: "ab".repeat(32),
        }
    }

    pub fn event_fields(&self) -> String {
        let Self { channel, channel_name, event, content, tagged, .. } = self;
        let tags = serde_json::json!([["h", channel], ["p", tagged]]);
        format!(
            "Event ID: {event}\nChannel: {channel_name} (#{channel})\nKind: 9\nFrom: Olive\n\
            Time: 2026-06-14T09:30:00+00:00\nContent: {content}\nTags: {tags}\nParsed: mentions=[{tagged}]"
        )
    }

    pub fn blocks(&self, format: Format) -> Vec<String> {
        let (Self { channel, channel_name, event, memory, .. }, fields) =
            (self, self.event_fields());
        let place = format!("Channel: {channel_name} (#{channel})");
        let hint = "Hint: `buzz messages get --channel <UUID>` shows what came before.";
        match format {
            Format::OneBlock => vec![format!(
                "[Base]\n{BASE}\n\n[System]\n{PERSONA}\n\n[Agent Memory — core]\n{memory}\n\n\
                [Context]\nScope: channel\n{place}\n{hint}\n\n[Buzz event: @mention]\n{fields}"
            )],
            Format::Tagged => vec![
                format!("<base>\n{BASE}\n</base>"),
                format!("<agent-instructions>\n{PERSONA}\n</agent-instructions>"),
                format!("<core-memory>\n{memory}\n</core-memory>"),
                format!(
                    "<context>\nScope: channel\nSession scope: channel\n{place}\n\
                    Description: Ask about the buzz CLI here\n{hint}\nIMPORTANT: Answer with \
                    `--reply-to {event}` on `buzz messages send`. Leave `--reply-to` out if asked.\n</context>"
                ),
                format!("<buzz-event type=\"@mention\">\n{fields}\n</buzz-event>"),
            ],
        }
    }
}

pub fn heartbeat() -> Vec<String> {
    let tasks = "1. Look at `buzz feed get --types needs_action`, and\n   answer with `buzz messages send`.";
    vec![format!(
        "[Base]\n{BASE}\n\n[System: Heartbeat]\nTime: 2026-06-14T09:30:00+00:00\n\n{tasks}"
    )]
}
