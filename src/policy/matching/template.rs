//! Comparing a server's URI template (RFC 6570) with a rule. This decides only what is listed.

use std::collections::HashSet;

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

fn template_steps(template: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    for (text, expression) in parts(template) {
        steps.extend(text.chars().map(Step::Exactly));
        steps.extend(expression.map(|expression| {
            let is_wide = expression.starts_with(['+', '#', '/']) || expression.contains('*');
            match expression.starts_with(['?', '&']) {
                true => Step::AnyBut("/"),
                false if is_wide => Step::AnyBut(""),
                false => WITHIN_SEGMENT,
            }
        }));
    }
    steps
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
    let (theirs, ours) = (template_steps(template), pattern_steps(pattern, vars));
    let (mut open, mut seen) = (vec![(0, 0)], HashSet::new());
    while let Some((i, j)) = open.pop() {
        if !seen.insert((i, j)) {
            continue;
        }
        let takes = |stops: &str, step: Option<&Step>| matches!(step, Some(Step::Exactly(c)) if !stops.contains(*c));
        let (a, b) = (theirs.get(i), ours.get(j));
        match (a, b) {
            (None, None) => return true,
            (Some(Step::Exactly(a)), Some(Step::Exactly(b))) if a == b => open.push((i + 1, j + 1)),
            _ => {}
        }
        if let Some(Step::AnyBut(stops)) = a {
            open.push((i + 1, j));
            open.extend(takes(stops, b).then_some((i, j + 1)));
        }
        if let Some(Step::AnyBut(stops)) = b {
            open.push((i, j + 1));
            open.extend(takes(stops, a).then_some((i + 1, j)));
        }
    }
    false
}
