//! Finding an `ask` that can never fire. Whoever wrote one would think that it guards something.

use super::{Condition, Effect, Operation, Rule, Test, UuidEntry, Vars};

/// Returns why none of the calls that the `ask` matches is allowed, if that is plain to see.
pub fn why_never(ask: &Rule, rules: &[Rule]) -> Option<&'static str> {
    let having = |effect, operation: Operation| {
        rules.iter().filter(move |it| {
            (it.effect, &it.target.name) == (effect, &ask.target.name)
                && it.operations.iter().any(|one| one.name == operation.name)
        })
    };
    let may_overlap = |allow: &Rule, operation: &Operation| {
        let own = ask
            .conditions
            .iter()
            .filter(|it| operation.attributes.contains(&it.selector.attribute));
        own.filter_map(|it| Some((it, allow.condition(it.selector.attribute)?))).all(share_a_value)
    };
    let mut allowed = ask
        .operations
        .iter()
        .filter(|one| having(Effect::Allow, **one).any(|it| may_overlap(it, one)))
        .peekable();
    if allowed.peek().is_none() {
        return Some("an `ask` grants nothing, and no `allow` of this role matches the same calls");
    }
    let is_denied = |one: &Operation| having(Effect::Deny, *one).any(|deny| covers(deny, ask));
    allowed.all(is_denied).then_some("a `deny` of this role refuses all the same calls")
}

/// In doubt, they do.
fn share_a_value((asked, allowed): (&Condition, &Condition)) -> bool {
    match (&asked.test, &allowed.test) {
        (Test::Patterns(asked), Test::Patterns(allowed)) => asked.iter().any(|(name, one)| {
            allowed.iter().any(|(text, other)| {
                !(one.is_exact() && other.variables().is_empty())
                    || other.matches(name.get_ref(), &Vars::new())
                    || other.matches(&name.get_ref().to_lowercase(), &Vars::new())
                    || one.matches(text.get_ref(), &Vars::new())
            })
        }),
        (Test::Uuids(asked), Test::Uuids(allowed)) => {
            let is_open = |it: &UuidEntry| !matches!(it, UuidEntry::Exactly(_));
            asked.iter().chain(allowed.iter()).any(is_open)
                || asked.iter().any(|it| allowed.contains(it))
        }
        _ => true,
    }
}

/// Whether each of the `deny`'s lists has all the entries of the `ask`'s.
fn covers(deny: &Rule, ask: &Rule) -> bool {
    deny.conditions.iter().all(|denied| {
        let asked = ask.condition(denied.selector.attribute).map(|it| &it.test);
        denied.lists_everything()
            || match (&denied.test, asked) {
                (Test::Patterns(all), Some(Test::Patterns(some))) => some
                    .iter()
                    .all(|(text, _)| all.iter().any(|(it, _)| it.get_ref() == text.get_ref())),
                (Test::Uuids(all), Some(Test::Uuids(some))) => {
                    some.iter().all(|it| all.contains(it))
                }
                _ => false,
            }
    })
}
