//! Reading a matcher from its TOML. One that could never match is an error.

use toml::{Spanned, de::DeValue};

use super::{Matcher, path::PathMatcher};
use crate::policy::matching::glob::{Glob, GlobSyntax, Piece};
use crate::policy::matching::{decimal::Decimal, regex::Regex};
use crate::policy::{Context, Diagnostic, Result, Table};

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
        let mut all: Vec<Self> =
            table.into_named()?.into_iter().map(read).collect::<Result<_, _>>()?;
        all.shrink_to_fit();
        if all.is_empty() {
            return Err(empty.help("write { any = true } to take any value"));
        }
        let min = all.iter().find_map(|m| if let Self::Min(n) = m { Some(n) } else { None });
        let max = all.iter().find_map(|m| if let Self::Max(n) = m { Some(n) } else { None });
        if min.zip(max).is_some_and(|(min, max)| min > max) {
            return Err(never("`min` is above `max`"));
        }
        let is_relative = |one: &Self| {
            let Self::Glob(glob) = one else { return false };
            let pieces = &glob.pattern().pieces;
            !glob.is_absolute()
                && matches!(pieces.first(), Some(Piece::Text(_) | Piece::One(_) | Piece::Run("/")))
                && !pieces.iter().any(|it| matches!(it, Piece::Below("") | Piece::Folders("")))
        };
        if all.iter().any(is_relative) && all.iter().any(|one| matches!(one, Self::Under(_))) {
            return Err(never("`glob` is matched against the whole path").help("begin it with **/"));
        }
        let matcher = <[Self; 1]>::try_from(all).map_or_else(Self::All, |[only]| only);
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
            Self::Glob(path) | Self::Under(path) => path.is_absolute(),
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
            Self::Text(_) | Self::Regex(_) | Self::Glob(_) | Self::Under(_) => STRING,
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
        let items = items.into_iter().map(|item| Self::read(item, context));
        let mut matchers = items.collect::<Result<Vec<_>>>()?;
        matchers.shrink_to_fit();
        Ok(matchers)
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
            "glob" => PathMatcher::read_glob(&value.decode()?, context).map(Self::Glob),
            "regex" => Regex::read(&value.decode()?, context).map(Self::Regex),
            "under" => PathMatcher::read_under(&value.decode()?, context).map(Self::Under),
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
