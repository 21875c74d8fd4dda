//! What rules may say about the network and about an API.

mod git;
mod hosts;
mod requests;

pub use git::check_git_rules;
pub use hosts::{HostPattern, Hosts, Name};
pub use requests::{REFUSED_METHODS, Requests, is_method, objection};

pub use crate::domain::git::{DELETE, FETCH, GIT, PUSH, REF, REPO};
use crate::policy::{MatchKind, Operation, PatternSyntax, Selector, TargetSchema};

pub const NETWORK: &str = "network";
/// Each of these two names an operation, and the attribute that says what is asked for.
pub const HOST: &str = "host";
pub const REQUEST: &str = "request";

type Text = &'static str;

const fn list(
    key: Text,
    attribute: Text,
    syntax: &'static dyn PatternSyntax,
    example: Text,
) -> Selector {
    let misplaced = "a rule for git needs both `repos` and `git`";
    Selector {
        key,
        attribute,
        kind: MatchKind::Patterns(syntax),
        required: true,
        example,
        misplaced,
    }
}

pub static HOST_SELECTORS: [Selector; 1] =
    [list("hosts", HOST, &hosts::Hosts, r#"["registry.npmjs.org"]"#)];

pub use git::{Operations, Refs, Repos};

pub const REPOS: Selector = list("repos", REPO, &git::Repos, r#"["OWNER/NAME"]"#);
pub const GIT_OPERATIONS: Selector = list("git", GIT, &git::Operations, r#"["fetch"]"#);
pub const REFS: Selector =
    Selector { required: false, ..list("refs", REF, &git::Refs, r#"["refs/heads/agent/**"]"#) };

pub static API_SELECTORS: [Selector; 4] =
    [list("requests", REQUEST, &requests::Requests, r#"["GET /**"]"#), REPOS, GIT_OPERATIONS, REFS];

pub fn network_schema() -> TargetSchema {
    TargetSchema::new(NETWORK, vec![Operation { name: HOST, attributes: &[HOST] }], &HOST_SELECTORS)
        .learnable()
}

pub fn api_schema(name: &str) -> TargetSchema {
    let operations = vec![
        Operation { name: REQUEST, attributes: &[REQUEST] },
        Operation { name: GIT, attributes: &[GIT, REPO, REF] },
    ];
    TargetSchema::new(name, operations, &API_SELECTORS).learnable()
}
