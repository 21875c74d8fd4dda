//! The parsed file, handed out a table at a time with its spans.

use std::{collections::BTreeMap, ops::Range};

use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::budget::{self, Budget};
use super::outline::{Item, find_items, outline};
use super::{Diagnostic, Diagnostics, Fingerprint, Result, Source, item, typing};
use crate::os::files;

/// The tables that hold rules and tests. Modules read the others.
pub(super) const OUTLINED_KEYS: [&str; 2] = ["roles", "tests"];
/// How many copies of one of the other tables, or of what is made of it, can exist at a time.
const COPIES: usize = 4;

#[derive(Debug)]
pub struct Document<'s> {
    source: &'s Source,
    /// Each rule and test in it is empty, until [`Self::fill`] parses it.
    pub(super) root: DeTable<'s>,
    items: Vec<Item>,
    pub(super) budget: Budget,
}

impl<'s> Document<'s> {
    /// An error is a finished report, as from [`Source::read`].
    pub fn parse(source: &'s Source) -> Result<Self, String> {
        Self::read(source).map_err(|error| source.render(&error.into()))
    }

    pub fn read(source: &'s Source) -> Result<Self> {
        let (text, budget) = (source.text(), Budget::default());
        let items = find_items(text);
        let outline = source.outline.get_or_init(|| outline(text, &items));
        let (for_a_moment, kept) = budget::to_parse(outline);
        budget.spend(kept, 0..0)?;
        budget.check(for_a_moment, 0..0)?;
        let root = DeTable::parse(outline).map_err(|error| typing::explain_syntax(error, text))?;
        let root = root.into_inner();
        typing::check_backslashes(&root, text)?;
        for (key, value) in
            root.iter().filter(|(key, _)| !OUTLINED_KEYS.contains(&key.get_ref().as_ref()))
        {
            budget.spend(COPIES * budget::to_copy(value.get_ref()), key.span())?;
        }
        Ok(Self { source, root, items, budget })
    }

    /// Returns the whole of a rule or test, and takes what it will become from the budget.
    pub(super) fn fill(&self, outlined: Table<'s>) -> Result<Table<'s>> {
        let (text, span) = (self.source.text(), outlined.span());
        let mut value = outlined.value.into_inner();
        let found = self.items.binary_search_by_key(&span.start, |item| item.span.start);
        if let Some(item) = found.ok().and_then(|position| self.items.get(position)) {
            let (for_a_moment, kept) = budget::to_parse(text.get(item.span.clone()).unwrap_or(""));
            self.budget.check(for_a_moment + 2 * kept, span.clone())?;
            value = item::parse(text, item.span.clone(), value)?;
        }
        self.budget.spend(budget::to_keep(&value), span.clone())?;
        self.budget.check(COPIES * budget::to_copy(&value), span.clone())?;
        Ok(Table::new(self.source, Spanned::new(span, value)))
    }

    pub fn source(&self) -> &'s Source {
        self.source
    }

    pub fn has(&self, name: &str) -> bool {
        self.root.contains_key(name)
    }

    pub fn peek(&self, name: &str) -> Option<Table<'s>> {
        self.root.get(name).map(|value| Table::new(self.source, value.clone()))
    }

    pub fn take(&mut self, name: &str) -> Option<Table<'s>> {
        self.root.remove(name).map(|value| Table::new(self.source, value))
    }

    /// Moves these top-level keys into a document of their own.
    #[must_use]
    pub fn split_off(&mut self, names: &[&str]) -> Self {
        let root = names.iter().filter_map(|name| self.root.remove_entry(*name)).collect();
        Self { source: self.source, root, items: Vec::new(), budget: Budget::default() }
    }

    /// Takes a table whose keys all have defaults, and which the environment may still set.
    pub(super) fn take_or_empty(&mut self, name: &str) -> Table<'s> {
        let empty = Spanned::new(0..0, DeValue::Table(DeTable::new()));
        self.take(name).unwrap_or(Table::new(self.source, empty))
    }

    pub(super) fn check_version(&mut self, diagnostics: &mut Diagnostics) {
        let error = |span, message, help| Diagnostic::new(Some(span), message).help(help);
        diagnostics.extend(match self.take("version").map(Table::decode::<Spanned<i64>>) {
            Some(Ok(version)) if *version.get_ref() == 1 => None,
            Some(Ok(other)) => {
                let help = "a later version needs a later Keystile";
                Some(error(other.span(), "this build reads only `version = 1`", help))
            }
            Some(Err(diagnostic)) => Some(diagnostic.help("write `version = 1`")),
            None => Some(error(0..0, "missing key `version`", "make `version = 1` the first line")),
        });
        if files::anyone_can_write(self.source.path()) {
            let message = "every user can change the policy; run `chmod o-w` on it";
            diagnostics.push(Diagnostic::new(None, message).exposure());
        }
    }

    /// Returns a fingerprint for each top-level key that has not been taken yet.
    pub fn fingerprints(&self) -> BTreeMap<String, Fingerprint> {
        let values = self.root.iter().map(|(key, value)| (key.get_ref(), value.get_ref()));
        values.map(|(key, value)| (key.to_string(), Fingerprint::of("", value))).collect()
    }
}

/// One value of the document, usually a table.
#[derive(Clone, Debug)]
pub struct Table<'s> {
    pub(super) source: &'s Source,
    pub(super) value: Spanned<DeValue<'s>>,
}

impl<'s> Table<'s> {
    fn new(source: &'s Source, value: Spanned<DeValue<'s>>) -> Self {
        Self { source, value }
    }

    pub fn span(&self) -> Range<usize> {
        self.value.span()
    }

    pub fn source(&self) -> &'s Source {
        self.source
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of("", self.value.get_ref())
    }

    /// Returns an error that points at this value.
    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::at(&self.value, message)
    }

    pub fn decode<T: DeserializeOwned>(self) -> Result<T> {
        let whole = self.span();
        let decoded = T::deserialize(self.value.into_deserializer()).map_err(Diagnostic::from);
        decoded.map_err(|mut error| {
            error.span.get_or_insert(whole);
            error
        })
    }

    pub(super) fn members(&mut self) -> Result<&mut DeTable<'s>> {
        let span = self.span();
        match self.value.get_mut() {
            DeValue::Table(members) => Ok(members),
            _ => Err(Diagnostic::new(Some(span), "expected a table")),
        }
    }

    /// Splits a table of named tables, so that each can have its own errors.
    pub fn into_named(mut self) -> Result<Vec<(Spanned<String>, Self)>> {
        let members = std::mem::take(self.members()?).into_iter();
        let own = |name: Spanned<_>| Spanned::new(name.span(), String::from(name.into_inner()));
        Ok(members.map(|(name, value)| (own(name), Self::new(self.source, value))).collect())
    }

    pub fn take(&mut self, key: &str) -> Option<Self> {
        let value = self.members().ok()?.remove(key)?;
        Some(Self::new(self.source, value))
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        self.value.get_ref().get(key).map(|value| Self::new(self.source, value.clone()))
    }

    /// Returns a copy that has only these keys. Any other value than a table is copied whole.
    pub(super) fn part(&self, keys: &[&str]) -> Self {
        let Some(members) = self.value.get_ref().as_table() else { return self.clone() };
        let members = members.iter().filter(|(key, _)| keys.contains(&key.get_ref().as_ref()));
        let members = members.map(|(key, value)| (key.clone(), value.clone())).collect();
        Self::new(self.source, Spanned::new(self.span(), DeValue::Table(members)))
    }

    /// Refuses a table that has any other key than these.
    pub fn check_keys<'k>(&self, known: impl Iterator<Item = &'k str> + Clone) -> Result<()> {
        let mut keys = self.value.get_ref().as_table().into_iter().flat_map(DeTable::keys);
        let unknown = keys.find(|key| known.clone().all(|known| known != key.get_ref()));
        let distinct = || known.collect::<indexmap::IndexSet<_>>();
        unknown.map_or(Ok(()), |key| Err(Diagnostic::unknown("key", key, distinct())))
    }

    /// Splits an array into its items. Any other value is an error with this message.
    pub fn into_list(self, message: &str) -> Result<Vec<Self>> {
        let error = self.error(message);
        self.into_items().ok_or(error)
    }

    /// Splits an array of tables.
    pub fn into_items(self) -> Option<Vec<Self>> {
        let DeValue::Array(items) = self.value.into_inner() else { return None };
        Some(items.into_iter().map(|item| Self::new(self.source, item)).collect())
    }
}
