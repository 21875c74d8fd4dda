//! Comparing a server's URI template (RFC 6570) with a rule. This decides only what is listed.

use super::glob::{Glob, Piece};
use crate::policy::{VarType, Vars};

#[derive(Clone, Copy)]
enum Step {
    Exactly(char),
    /// Any number of characters, but for these.
    AnyBut(&'static str),
}

const WITHIN_SEGMENT: Step = Step::AnyBut("/?#");

/// Returns each stretch of text, and the expression that follows it.
fn parts(template: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    template.split_inclusive('}').map(|part| match part.split_once('{') {
        Some((text, expression)) => (text, Some(expression)),
        None => (part, None),
    })
}

/// Returns one of its URIs, with a value that no rule would name.
pub fn sample(template: &str) -> String {
    let value = |expression: Option<&str>| match expression.and_then(|e| e.chars().next()) {
        None | Some('?' | '&' | '#') => "",
        Some('/') => "/~any~",
        Some(_) => "~any~",
    };
    parts(template).flat_map(|(text, expression)| [text, value(expression)]).collect()
}

fn template_steps(template: &str) -> impl Iterator<Item = Step> {
    let step = |expression: &str| {
        let is_wide = expression.starts_with(['+', '#', '/']) || expression.contains('*');
        match expression.starts_with(['?', '&']) {
            true => Step::AnyBut("/"),
            false if is_wide => Step::AnyBut(""),
            false => WITHIN_SEGMENT,
        }
    };
    parts(template).flat_map(move |(text, expression)| {
        text.chars().map(Step::Exactly).chain(expression.map(step))
    })
}

fn pattern_steps(pattern: &Glob, vars: &Vars) -> Vec<Step> {
    let exactly = |text: &str| text.chars().map(Step::Exactly).collect();
    let steps = |piece: &Piece| match piece {
        Piece::Text(text) => exactly(text),
        Piece::Variable(name, kind) => match (vars.get(name), kind) {
            (Some(value), _) => exactly(value),
            (None, VarType::OneOf(_)) => vec![Step::AnyBut("")],
            (None, _) => vec![WITHIN_SEGMENT],
        },
        Piece::Typed(_) | Piece::One(_) => vec![WITHIN_SEGMENT],
        Piece::Run(stops) | Piece::Folders(stops) => vec![Step::AnyBut(stops)],
        Piece::Below(stops) => vec![Step::Exactly('/'), Step::AnyBut(stops)],
    };
    pattern.pieces.iter().flat_map(steps).collect()
}

/// Whether some text fits both.
pub fn overlaps(template: &str, pattern: &Glob, vars: &Vars) -> bool {
    let ours: Vec<_> = pattern_steps(pattern, vars).into_iter().map(Some).chain([None]).collect();
    // The positions in `ours` to which the template so far can lead, in rising order.
    let mut reached = vec![0];
    for theirs in template_steps(template).map(Some).chain([None]) {
        let mut next = Vec::new();
        let mut open = reached.into_iter();
        let mut position = open.next();
        while let Some((at, &step)) = position.and_then(|at| Some((at, ours.get(at)?))) {
            match (theirs, step) {
                (None, None) => return true,
                (Some(Step::Exactly(a)), Some(Step::Exactly(b))) if a == b => next.push(at + 1),
                _ if can_pass(theirs, step) => next.push(at),
                _ => {}
            }
            position =
                can_pass(step, theirs).then_some(at + 1).or_else(|| open.find(|it| *it > at));
        }
        reached = next;
    }
    false
}

/// Whether one side can move past its step while the other stays at its own.
fn can_pass(step: Option<Step>, other: Option<Step>) -> bool {
    match (step, other) {
        (Some(Step::AnyBut(_)), _) => true,
        (Some(Step::Exactly(c)), Some(Step::AnyBut(stops))) => !stops.contains(c),
        _ => false,
    }
}
