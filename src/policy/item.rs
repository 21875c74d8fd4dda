//! Parsing one rule or test that the outline left out, as it would have been parsed in its place.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Diagnostic, Result, typing};

/// `outlined` is what the outline has in its place. That is empty, unless a table further down in
/// the file adds to it.
pub fn parse<'s>(text: &'s str, span: Range<usize>, outlined: DeValue<'s>) -> Result<DeValue<'s>> {
    let own = text.get(span.clone()).unwrap_or_default();
    let parsed = match own.starts_with('{') {
        true => DeValue::parse(own).map(|table| Some(table.into_inner())),
        false => DeTable::parse(own).map(|root| only_item(DeValue::Table(root.into_inner()))),
    };
    let parsed = parsed.map_err(|error| {
        let mut error = typing::explain_syntax(error, own);
        error.span = error.span.map(|place| shift(place, span.start));
        error
    })?;
    let parsed = parsed.ok_or_else(|| Diagnostic::new(Some(span.clone()), "expected a table"))?;
    let mut value = with_spans_shifted(parsed, span.start);
    merge(&mut value, Spanned::new(span, outlined))?;
    value.as_table().map_or(Ok(()), |members| typing::check_backslashes(members, text))?;
    Ok(value)
}

/// Follows the names of the header down to the list, and returns its one table.
fn only_item(value: DeValue<'_>) -> Option<DeValue<'_>> {
    match value {
        DeValue::Table(members) => only_item(members.into_iter().next()?.1.into_inner()),
        DeValue::Array(items) => items.into_iter().next().map(Spanned::into_inner),
        _ => None,
    }
}

fn shift(span: Range<usize>, by: usize) -> Range<usize> {
    span.start + by..span.end + by
}

fn with_spans_shifted<'s>(value: DeValue<'s>, by: usize) -> DeValue<'s> {
    let inner = |it: Spanned<DeValue<'s>>| {
        Spanned::new(shift(it.span(), by), with_spans_shifted(it.into_inner(), by))
    };
    let member = |(key, value): (Spanned<_>, _)| {
        (Spanned::new(shift(key.span(), by), key.into_inner()), inner(value))
    };
    match value {
        DeValue::Table(members) => DeValue::Table(members.into_iter().map(member).collect()),
        DeValue::Array(items) => DeValue::Array(items.into_iter().map(inner).collect()),
        scalar => scalar,
    }
}

fn merge<'s>(value: &mut DeValue<'s>, more: Spanned<DeValue<'s>>) -> Result<()> {
    let span = more.span();
    let (DeValue::Table(members), DeValue::Table(more)) = (value, more.into_inner()) else {
        return Err(Diagnostic::new(Some(span), "duplicate key"));
    };
    for (key, more) in more {
        match members.get_mut(&key) {
            Some(member) => merge(member.get_mut(), more)?,
            None => drop(members.insert(key, more)),
        }
    }
    Ok(())
}
