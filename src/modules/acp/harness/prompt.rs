//! Rewriting the harness's prompts, so that they name our tools and not its command.

use super::Launch;
use super::commands::Tools;
use super::route::{Context, Route};
use super::standing::{Standing, replace};
use crate::modules::custody::tools::SEND_MESSAGE;

/// Lines of the context section that hold what people wrote.
const PEOPLES_LINES: [&str; 4] = ["Description:", "  ", "Project", "Default repository:"];

pub struct Rewriter {
    tools: Tools,
    /// The harness appends these to other text, with no mark between them.
    persona: Option<String>,
    initial_message: Option<String>,
}

impl Rewriter {
    pub fn new(tools: Vec<&'static str>, launch: &Launch) -> Self {
        Self {
            tools: Tools(tools),
            persona: launch.persona(),
            initial_message: launch.initial_message(),
        }
    }

    fn standing(&self) -> Standing<'_> {
        Standing { tools: &self.tools, appended: [&self.persona, &self.initial_message] }
    }

    pub fn system_prompt(&self, text: &mut String) {
        self.standing().rewrite(text, true);
    }

    /// Takes a prompt's text blocks. A heartbeat or an initial message has no route.
    pub fn turn(&self, blocks: &mut [String]) -> Option<Route> {
        // Memory may come just before it, and could then imitate both ends of a turn's prompt.
        let ends_it = |ours: &String| {
            blocks
                .last()
                .is_some_and(|last| last.trim_end().ends_with(&format!("\n\n{}", ours.trim_end())))
        };
        let is_initial = self.initial_message.as_ref().is_some_and(ends_it);
        let context = Context::find(blocks, self.persona.as_deref()).filter(|_| !is_initial);
        let earlier = context.as_ref().map_or(blocks.len(), |context| context.block);
        for text in blocks.iter_mut().take(earlier).filter(|text| text.starts_with(['[', '<'])) {
            self.standing().rewrite(text, false);
            if context.is_none() {
                self.standing().rewrite_heartbeat(text);
            }
        }
        let context = context?;
        let text = blocks.get_mut(context.block)?;
        replace(text, context.hints.clone(), |hints| self.rewrite_hints(hints, &context));
        replace(text, 0..context.header_start, |before| {
            let mut before = before.to_owned();
            self.standing().rewrite(&mut before, false);
            before
        });
        Some(context.route)
    }

    fn rewrite_hints(&self, hints: &str, context: &Context) -> String {
        let rewrite = |line: &str| match PEOPLES_LINES.iter().any(|start| line.starts_with(start)) {
            true => line.to_owned(),
            false => self.tools.translate(line),
        };
        let rewritten: String = hints.split_inclusive('\n').map(rewrite).collect();
        let how = match context.route {
            _ if context.names_reply_target || !self.tools.has(SEND_MESSAGE) => return rewritten,
            Route { reply_to: Some(id), .. } => format!(", with `reply_to` = {id}."),
            Route { trigger: Some(id), .. } if context.is_direct => {
                format!(". Only to start a thread, add `reply_to` = {id}.")
            }
            _ => ".".to_owned(),
        };
        format!(
            "{}\nIMPORTANT: Post your answer with `{SEND_MESSAGE}`{how}",
            rewritten.trim_end_matches('\n')
        )
    }
}
