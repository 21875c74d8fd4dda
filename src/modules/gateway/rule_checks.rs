//! What a server's pin and profile tell about its rules.

use std::collections::BTreeSet;

use super::{Listing, PROMPT, Pinned, Profile, Server, TOOL, named};
use crate::policy::{Diagnostic, Diagnostics, Effect, Roles, Rule, Vars};

pub fn check(server: &Server, roles: &Roles, diagnostics: &mut Diagnostics) {
    let asks = roles.iter().flat_map(|role| role.asks_for(&server.settings.name));
    for (ask, pinned) in asks.flat_map(|ask| Some(ask).zip(server.pinned.as_ref())) {
        check_names(pinned, ask, false, diagnostics);
        check_argument_names(pinned, ask, diagnostics);
    }
    for rule in roles
        .iter()
        .flat_map(|role| role.rules_for(&server.settings.name))
        .filter(|it| !it.is_learned)
    {
        if let Some(pinned) = &server.pinned {
            check_names(pinned, rule, rule.effect == Effect::Deny, diagnostics);
            check_argument_names(pinned, rule, diagnostics);
        }
        let profile = server.settings.profile.as_deref().filter(|_| rule.effect == Effect::Allow);
        diagnostics.extend(profile.and_then(|profile| check_profile(profile, rule)));
    }
}

/// A pin says which names exist, so a misspelt one can be caught.
fn check_names(pinned: &Pinned, rule: &Rule, only_warns: bool, diagnostics: &mut Diagnostics) {
    for (kind, listing) in [(TOOL, Listing::Tools), (PROMPT, Listing::Prompts)] {
        let names = || pinned.definitions(listing).map(|(name, _)| name.as_str());
        for (written, pattern) in rule.patterns(kind) {
            let exists = names().any(|name| pattern.matches(name, &Vars::new()));
            if !exists && written.get_ref() != "*" {
                let error = Diagnostic::unknown(kind, written, names());
                diagnostics.push(if only_warns { error.warning() } else { error });
            }
        }
    }
}

fn check_argument_names(pinned: &Pinned, rule: &Rule, diagnostics: &mut Diagnostics) {
    let (Some(arguments), []) = (rule.arguments(), rule.patterns(PROMPT)) else { return };
    let listed = rule.patterns(TOOL);
    let is_covered =
        |name| listed.is_empty() || listed.iter().any(|(_, it)| it.matches(name, &Vars::new()));
    let tools = pinned.definitions(Listing::Tools).filter(|(name, _)| is_covered(name));
    let schemas = tools.filter_map(|(_, tool)| tool.json().get("inputSchema")?.get("properties"));
    let known: BTreeSet<_> = schemas.flat_map(|it| it.members()).map(|(name, _)| name).collect();
    for name in arguments.names().filter(|name| !known.contains(name.get_ref().as_str())) {
        diagnostics
            .push(Diagnostic::unknown("argument", name, known.iter().map(|it| &**it)).warning());
    }
}

/// Returns a warning if an `allow` lists something that the profile never permits.
fn check_profile(profile: &dyn Profile, rule: &Rule) -> Option<Diagnostic> {
    let (vars, mut permitted) = (&Vars::new(), profile.listed_tools().to_vec());
    permitted.retain(|tool| profile.permits(&named(&rule.target.name, TOOL, *tool), vars));
    let mut tools = rule.patterns(TOOL).iter();
    let useless = tools.find(|(_, it)| !permitted.iter().any(|tool| it.matches(tool, vars)));
    let (name, _) = useless.or(rule.patterns(PROMPT).first())?;
    let message = format!("the profile permits only the tools `{}`", permitted.join("`, `"));
    Some(Diagnostic::at(name, message).warning())
}
