//! Reading a matcher from its TOML. One that could never match is an error.

use regex_lite::RegexBuilder;
use toml::{Spanned, de::DeValue};

use super::Matcher;
use crate::policy::matching::glob::{Glob, GlobSyntax, Piece};
use crate::policy::matching::{decimal::Decimal, path::Readings};
use crate::policy::{Context, Diagnostic, Effect, Result, Table, VarType};

const KEYS: [&str; 9] =
    ["any", "one_of", "glob", "regex", "under", "min", "max", "max_len", "each"];

// The JSON types that a matcher can take, as bits.
const STRING: u8 = 1;
const NUMBER: u8 = 2;
const ARRAY: u8 = 4;
const OTHER: u8 = 8;

impl Matcher {
    pub fn read(table: Table<'_>, context: Context<'_>) -> Result<Self> {
        let (span, empty) = (table.span(), table.error("this matcher is empty"));
        let never = |why| Diagnostic::never_matches(span.clone(), why);
        if !table.is_table() {
            return Self::read_literal(table, context);
        }
        let read = |(key, value)| Self::read_key(&key, value, context);
        let all: Vec<Self> = table.into_named()?.into_iter().map(read).collect::<Result<_, _>>()?;
        if all.is_empty() {
            return Err(empty.help("write { any = true } to take any value"));
        }
        let min = all.iter().find_map(|m| if let Self::Min(n) = m { Some(n) } else { None });
        let max = all.iter().find_map(|m| if let Self::Max(n) = m { Some(n) } else { None });
        if min.zip(max).is_some_and(|(min, max)| min > max) {
            return Err(never("`min` is above `max`"));
        }
        let is_relative = |one: &Self| {
            let Self::Glob { pattern: Glob { pieces, .. }, is_absolute: false } = one else {
                return false;
            };
            matches!(pieces.first(), Some(Piece::Text(_) | Piece::One(_) | Piece::Run("/")))
                && !pieces.iter().any(|it| matches!(it, Piece::Below("") | Piece::Folders("")))
        };
        if all.iter().any(is_relative) && all.iter().any(|one| matches!(one, Self::Under(_))) {
            return Err(never("`glob` is matched against the whole path").help("begin it with **/"));
        }
        let matcher = Self::All(all);
        match matcher.types() {
            0 => Err(never("no value has all the types that these keys need")
                .help("to match the items of a list, put their matcher inside `each`")),
            _ => Ok(matcher),
        }
    }

    pub fn takes_strings(&self) -> bool {
        self.types() & STRING != 0
    }

    pub fn needs_absolute_path(&self) -> bool {
        match self {
            Self::All(inner) | Self::OneOf(inner) => inner.iter().any(Self::needs_absolute_path),
            Self::Under(_) => true,
            Self::Glob { is_absolute, .. } => *is_absolute,
            _ => false,
        }
    }

    /// Whether a list is judged by its items. Any list is true to JavaScript, so not for a flag.
    pub fn is_for_items(&self) -> bool {
        self.types() & (STRING | NUMBER) != 0
    }

    fn types(&self) -> u8 {
        match self {
            Self::All(all) => all.iter().fold(u8::MAX, |types, one| types & one.types()),
            Self::OneOf(choices) => choices.iter().fold(0, |types, one| types | one.types()),
            Self::Text(pattern) if super::may_be_number(pattern) => STRING | NUMBER,
            Self::Text(_) | Self::Regex(_) | Self::Glob { .. } | Self::Under(_) => STRING,
            Self::Equal(_) | Self::Min(_) | Self::Max(_) => NUMBER,
            Self::List(_) | Self::Each(_) => ARRAY,
            Self::MaxLen(_) => STRING | ARRAY,
            Self::Bool(_) => OTHER,
        }
    }

    fn read_literal(table: Table<'_>, context: Context<'_>) -> Result<Self> {
        match table.value.get_ref() {
            DeValue::String(_) => {
                let text: Spanned<String> = table.decode()?;
                Glob::parse(&text, GlobSyntax::Literal, context).map(Self::Text)
            }
            DeValue::Boolean(value) => Ok(Self::Bool(*value)),
            DeValue::Integer(_) | DeValue::Float(_) => read_number(table).map(Self::Equal),
            DeValue::Array(_) => Self::read_items(table, context).map(Self::List),
            _ => Err(table.error("JSON has no dates; put it in quotes")),
        }
    }

    fn read_items(table: Table<'_>, context: Context<'_>) -> Result<Vec<Self>> {
        let items = table.into_list("expected a list")?;
        items.into_iter().map(|item| Self::read(item, context)).collect()
    }

    fn read_key(key: &Spanned<String>, value: Table<'_>, context: Context<'_>) -> Result<Self> {
        let span = value.span();
        let never = |why| Diagnostic::never_matches(span, why);
        match key.get_ref().as_str() {
            "any" => match value.decode()? {
                true => Ok(Self::All(Vec::new())),
                false => Err(never("`any` can only be true")),
            },
            "one_of" => match Self::read_items(value, context)? {
                choices if choices.is_empty() => Err(never("`one_of` is empty")),
                choices => Ok(Self::OneOf(choices)),
            },
            "glob" => read_glob(&value.decode()?, context),
            "regex" => read_regex(&value.decode()?, context.effect),
            "under" => read_under(&value.decode()?, context),
            "min" => read_number(value).map(Self::Min),
            "max" => read_number(value).map(Self::Max),
            "max_len" => value.decode().map(Self::MaxLen),
            "each" => Self::read(value, context).map(Box::new).map(Self::Each),
            _ => Err(Diagnostic::unknown("matcher", key, KEYS)),
        }
    }
}

fn read_number(table: Table<'_>) -> Result<Decimal> {
    let expected = table.error("expected a finite number, without quotes");
    let text = match table.decode()? {
        toml::Value::Integer(number) => number.to_string(),
        toml::Value::Float(number) => format!("{number:e}"),
        _ => return Err(expected),
    };
    Decimal::parse(&text).ok_or(expected)
}

fn read_regex(written: &Spanned<String>, effect: Effect) -> Result<Matcher> {
    // Otherwise one line break would get any text past a `deny`.
    let build =
        |text: &str| RegexBuilder::new(text).dot_matches_new_line(effect == Effect::Deny).build();
    // Alone first, so that it cannot close the group around it.
    build(written.get_ref())
        .and_then(|_| build(&format!(r"\A(?:{})\z", written.get_ref())))
        .map(Matcher::Regex)
        .map_err(|error| Diagnostic::at(written, format!("this regex cannot be used: {error}")))
}

/// Returns the pattern in the form that values are brought to, and whether it is absolute.
fn read_path(written: &Spanned<String>) -> Result<(String, bool)> {
    let text = written.get_ref();
    if text.starts_with('~') || text.split(['/', '\\']).any(|segment| segment == "..") {
        let message = "`~` and `..` have no meaning here, since only text is matched";
        return Err(Diagnostic::at(written, message).help("write the whole path"));
    }
    let path = Readings::of(text);
    Ok((path.plain.into_owned(), path.is_absolute))
}

fn read_glob(written: &Spanned<String>, context: Context<'_>) -> Result<Matcher> {
    let (mut text, is_absolute) = read_path(written)?;
    // Otherwise `*.pem` and `secrets/**` would let every absolute path through.
    if context.effect == Effect::Deny && !text.contains('/') {
        text = format!("**/{text}/**");
    } else if context.effect == Effect::Deny && !is_absolute && !text.starts_with("**") {
        text = format!("**/{text}");
    }
    let pattern = Glob::parse(&Spanned::new(written.span(), &text), GlobSyntax::Glob, context)?;
    if text.contains('[') || pattern.pieces.iter().any(|piece| matches!(piece, Piece::Typed(_))) {
        let message = "a glob has only `*`, `**`, `?` and variables";
        return Err(Diagnostic::at(written, message).help("use `regex` for more"));
    }
    Ok(Matcher::Glob { pattern, is_absolute })
}

fn read_under(written: &Spanned<String>, context: Context<'_>) -> Result<Matcher> {
    let (text, is_absolute) = read_path(written)?;
    if text.contains('*') {
        let message = "`under` takes a folder, with no `*`";
        return Err(Diagnostic::at(written, message).help("use `glob`"));
    }
    let root = Spanned::new(written.span(), text.trim_end_matches('/'));
    let mut pattern = Glob::parse(&root, GlobSyntax::Literal, context)?.ignoring_case_in_a_deny();
    let starts_with_root = match pattern.pieces.first() {
        Some(Piece::Variable(_, VarType::OneOf(roots))) => roots.iter().all(|root| {
            let path = Readings::of(root);
            path.is_absolute && path.plain == *root
        }),
        _ => is_absolute,
    };
    if !starts_with_root {
        return Err(Diagnostic::never_matches(written.span(), "`under` takes an absolute path"));
    }
    pattern.pieces.push(Piece::Below(""));
    Ok(Matcher::Under(pattern))
}
