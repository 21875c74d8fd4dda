//! What rules may say about a server.

use super::resources::Resources;
use crate::policy::{Attribute, MatchKind, Names, Operation, Request, Selector, TargetSchema};

/// Each of these three names an operation, and the attribute that says what is asked for.
pub const TOOL: &str = "tool";
pub const PROMPT: &str = "prompt";
pub const RESOURCE: &str = "resource";
pub const ARGUMENTS: &str = "args";

type Text = &'static str;

const fn list(key: Text, attribute: Text, kind: MatchKind, example: Text) -> Selector {
    Selector { key, attribute, kind, required: true, example, misplaced: "" }
}

pub static SELECTORS: [Selector; 4] = [
    list("tools", TOOL, MatchKind::Patterns(&Names), r#"["NAME"]"#),
    list("resources", RESOURCE, MatchKind::Patterns(&Resources), r#"["file:///srv/**"]"#),
    list("prompts", PROMPT, MatchKind::Patterns(&Names), r#"["NAME"]"#),
    Selector {
        required: false,
        misplaced: "a resource has no arguments; list the `tools` or `prompts` that these are for",
        ..list("args", ARGUMENTS, MatchKind::Arguments, "")
    },
];

pub fn target_schema(name: &str) -> TargetSchema {
    let operations = vec![
        Operation { name: TOOL, attributes: &[TOOL, ARGUMENTS] },
        Operation { name: PROMPT, attributes: &[PROMPT, ARGUMENTS] },
        Operation { name: RESOURCE, attributes: &[RESOURCE] },
    ];
    TargetSchema::new(name, operations, &SELECTORS).learnable()
}

/// Returns the request for a tool or prompt with some arguments or other, or for a resource.
pub fn named<'a>(target: &'a str, kind: Text, name: impl Into<Attribute<'a>>) -> Request<'a> {
    Request::new(target, kind).with(kind, name).with(ARGUMENTS, Attribute::Any)
}

/// Returns the request for whatever resources a URI template leads to.
pub fn templated<'a>(target: &'a str, template: &'a str) -> Request<'a> {
    named(target, RESOURCE, Attribute::Template(template.into()))
}
