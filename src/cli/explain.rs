//! `keystile explain`.

use std::path::Path;

use serde_json::json;

use super::arguments::SessionArgs;
use crate::app;
use crate::domain::text::printable;
use crate::engine::Authority;
use crate::os::console::{Failure, Result, say, usage};
use crate::policy::{Decision, Question};
use crate::protocol::parse_strict;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    session: SessionArgs,
    /// The name of a server or an API, `network`, `buzz` or `activity`
    target: String,
    /// Ask about a call to this tool
    #[arg(long, value_name = "NAME", group = "about")]
    tool: Option<String>,
    /// Ask about getting this prompt
    #[arg(long, value_name = "NAME", group = "about")]
    prompt: Option<String>,
    /// Ask about reading this resource
    #[arg(long, value_name = "URI", group = "about")]
    resource: Option<String>,
    /// Ask about a connection to this host. Without a port, that is 443
    #[arg(long, value_name = "HOST[:PORT]", group = "about")]
    host: Option<String>,
    /// Ask about this request to an API
    #[arg(long, value_name = "METHOD PATH", group = "about")]
    request: Option<String>,
    /// Ask about git's fetch, push or delete
    #[arg(long, value_name = "OPERATION", group = "about", requires = "repo")]
    git: Option<String>,
    /// The repository, for --git
    #[arg(long, value_name = "PATH", requires = "git")]
    repo: Option<String>,
    /// The ref, for --git push or delete
    #[arg(long = "ref", value_name = "REF", requires = "git")]
    git_ref: Option<String>,
    /// The arguments, as a JSON object
    #[arg(long, value_name = "JSON", conflicts_with = "resource")]
    args: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// Returns the exit status, which is 1 if the request would be denied, and 3 if a person would be asked.
pub fn explain(path: &Path, options: Options) -> Result<u8> {
    let (policy, catalog) = app::load_rules(path).map_err(Failure::Report)?;
    let Options {
        session,
        target,
        tool,
        prompt,
        resource,
        host,
        request,
        git,
        repo,
        git_ref,
        args,
        json,
    } = options;
    let session = session.check(&policy.roles)?;
    let args = match args.map(|text| parse_strict(text.as_bytes(), policy.limits.max_depth.get())) {
        None => None,
        Some(Ok(args)) if args.json().is_null() => None,
        Some(Ok(args)) if args.json().is_object() => Some(args),
        Some(_) => return usage("--args takes one JSON object, with no key twice"),
    };
    let given = [
        ("tool", tool),
        ("prompt", prompt),
        ("resource", resource),
        ("host", host),
        ("request", request),
        ("git", git),
        ("repo", repo),
        ("ref", git_ref),
    ];
    let attributes = given.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    let request =
        Question { target, attributes, args }.to_request(&catalog).map_err(Failure::Usage)?;
    let authority = Authority { role: session.role, vars: &session.vars };
    let outcome = authority.explain(&request);

    let unset = authority.role.unset(authority.vars);
    let unset = unset.map(|name| format!("The variable `{name}` is unset; give it with --var."));
    let (decision, reasons) = (outcome.decision, outcome.near_misses.into_iter().chain(unset));
    let reasons: Vec<String> = reasons.filter(|_| decision == Decision::Deny).collect();
    let (verdict, rule) = (decision.as_str(), outcome.rule);
    match &rule {
        _ if json => say(json!({ "decision": verdict, "rule": rule, "reasons": reasons })),
        Some(rule) => say(format!("{verdict}: by the rule `{rule}`")),
        None if decision == Decision::Allow => say("allow: in some channels; name one in --args"),
        None => say("deny: no rule allows it"),
    }?;
    if !json {
        reasons.iter().try_for_each(|reason| say(format!("  {}", printable(reason))))?;
    }
    Ok(match decision {
        Decision::Allow => 0,
        Decision::Deny => 1,
        Decision::Ask => 3,
    })
}
