//! Telling an agent which rule it lacks, so that it can tell its operator.

use super::rules::{self, GIT, HOST, REF, REPO, REQUEST};
use crate::domain::{Code, Refusal};
use crate::engine::{Action, Authority, Denial, Permit};
use crate::policy::{Effect, Request};
use crate::protocol::quote;
use crate::server::RequestContext;

const MAX_LISTED_REFS: usize = 8;

/// Like the context's own, but with these words for a denial by the rules.
pub fn authorize<A: Action>(context: &RequestContext, action: A) -> Result<Permit<A>, Refusal> {
    let request = action.request().into_owned();
    context.authorize(action).map_err(|refusal| {
        let mut all =
            [&request].into_iter().chain(&request.also).filter(|_| refusal.code == Code::Denied);
        let authority = context.authority();
        all.find_map(|one| why(&authority, one))
            .map_or(refusal.clone(), |why| Refusal::new(Code::Denied, why))
    })
}

/// Returns `None` if the request by itself is allowed.
pub fn why(authority: &Authority<'_>, request: &Request<'_>) -> Option<String> {
    let request = &request.alone();
    if let Denial::Forbidden(rule) = authority.evaluate(request).err()? {
        return Some(format!("The policy's rule `{}` denies this.", rule.label));
    }
    if let Some(objection) = request.text(REQUEST).and_then(rules::objection) {
        return Some(objection.to_owned());
    }
    let keys =
        [("hosts", HOST), ("requests", REQUEST), ("repos", REPO), ("git", GIT), ("refs", REF)];
    let given =
        keys.into_iter().filter_map(|(key, attribute)| Some((key, request.text(attribute)?)));
    let needed = given
        .filter(|(_, value)| !value.is_empty())
        .map(|(key, value)| format!(", {key} = [{}]", quote(value)));
    let (target, needed) = (quote(&request.target), String::from_iter(needed));
    Some(format!(
        "No rule allows this.{} Ask your operator for an `allow` with target = {target}{needed}.{}",
        allowed_refs(authority, request),
        request.uuid().map_or(String::new(), |(name, _)| format!(
            " A rule's `{name}s` must have the repository's {name}."
        ))
    ))
}

/// An agent that knows the pattern can rename its branch.
fn allowed_refs(authority: &Authority<'_>, request: &Request<'_>) -> String {
    let any_ref = request.clone().with(REF, "");
    let rules = authority.role.candidates(request).filter(|it| it.effect == Effect::Allow);
    let patterns = rules
        .filter(|it| it.check(&any_ref, authority.vars).is_ok())
        .flat_map(|it| it.patterns(REF));
    let written =
        Vec::from_iter(patterns.map(|(text, _)| text.get_ref().as_str()).take(MAX_LISTED_REFS));
    if written.is_empty() {
        String::new()
    } else {
        format!(" The allowed refs are {}.", written.join(", "))
    }
}
