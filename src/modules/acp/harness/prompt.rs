//! Rewriting the harness's prompts, so that they name our tools and not its command.

use super::preamble::{Rewriter, replace};
use super::route::{Context, Route};
use crate::modules::custody::SEND_MESSAGE;

/// Lines of the context section that hold what people wrote.
const USER_LINES: [&str; 4] = ["Description:", "  ", "Project", "Default repository:"];

impl Rewriter {
    /// Rewrites a prompt's text blocks. Returns `None` for a heartbeat or an initial message.
    pub fn turn(&self, blocks: &mut [String]) -> Option<Route> {
        let Self { persona, initial_message, .. } = self;
        // Memory may come just before the initial message, and could imitate both ends of a prompt.
        let ending = initial_message.as_ref().map(|text| format!("\n\n{}", text.trim_end()));
        let is_initial =
            ending.zip(blocks.last()).is_some_and(|(end, last)| last.trim_end().ends_with(&end));
        let context = Context::find(blocks, persona.as_deref()).filter(|_| !is_initial);
        let earlier = context.as_ref().map_or(blocks.len(), |context| context.block);
        for text in blocks.iter_mut().take(earlier).filter(|text| text.starts_with(['[', '<'])) {
            self.rewrite_preamble(text, false);
            if context.is_none() {
                self.rewrite_heartbeat(text);
            }
        }
        let context = context?;
        let text = blocks.get_mut(context.block)?;
        replace(text, context.hints.clone(), |hints| self.rewrite_hints(hints, &context));
        replace(text, 0..context.header_start, |before| {
            let mut before = before.to_owned();
            self.rewrite_preamble(&mut before, false);
            before
        });
        Some(context.route)
    }

    fn rewrite_hints(&self, hints: &str, context: &Context) -> String {
        let tools = &self.tools;
        let is_theirs = |line: &str| USER_LINES.iter().any(|start| line.starts_with(start));
        let rewrite =
            |line: &str| if is_theirs(line) { line.into() } else { tools.translate(line) };
        let rewritten: String = hints.split_inclusive('\n').map(rewrite).collect();
        let how = match context.route {
            _ if context.names_reply_target || !tools.has(SEND_MESSAGE) => return rewritten,
            Route { reply_to: Some(id), .. } => format!(", with `reply_to` = {id}."),
            Route { trigger: Some(id), .. } if context.is_direct => {
                format!(". Only to start a thread, add `reply_to` = {id}.")
            }
            _ => ".".to_owned(),
        };
        let rewritten = rewritten.trim_end_matches('\n');
        format!("{rewritten}\nIMPORTANT: Post your answer with `{SEND_MESSAGE}`{how}")
    }
}
