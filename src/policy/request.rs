//! The one shape in which every request is put to the rules.

use std::borrow::Cow;

use crate::domain::Uuid;
use crate::protocol::JsonBuf;

/// The operation of seeing that a target exists, and listing it. Any `allow` grants it.
pub const OVERVIEW: &str = "overview";

#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub target: Cow<'a, str>,
    pub operation: &'static str,
    /// A value for each of the operation's attributes. If one is missing, no `allow` that tests
    /// it matches, and every such `deny` does.
    attributes: Vec<(&'static str, Attribute<'a>)>,
    /// Further requests that the same act makes. It is allowed only if each of them is.
    pub also: Vec<Request<'a>>,
}

/// What a request says about one attribute.
#[derive(Clone, Debug)]
pub enum Attribute<'a> {
    /// Some value or other. Every `allow` matches it, and only a `deny` of every value does.
    Any,
    /// With `None`, the evaluator works out which UUIDs are allowed.
    Uuid(Option<Uuid>),
    Text(Cow<'a, str>),
    /// Some URI of this RFC 6570 template.
    Template(Cow<'a, str>),
    Arguments(Cow<'a, JsonBuf>),
    /// Arguments to which more may be added.
    PartialArguments(Cow<'a, JsonBuf>),
}

impl<'a> Request<'a> {
    pub fn new(target: &'a str, operation: &'static str) -> Self {
        Self { target: target.into(), operation, attributes: Vec::new(), also: Vec::new() }
    }

    /// Sets an attribute, in place of any earlier value.
    #[must_use]
    pub fn with(mut self, name: &'static str, value: impl Into<Attribute<'a>>) -> Self {
        self.attributes.retain(|(known, _)| *known != name);
        self.attributes.push((name, value.into()));
        self
    }

    /// Returns it without its further requests.
    #[must_use]
    pub fn alone(&self) -> Self {
        let (target, attributes) = (self.target.clone(), self.attributes.clone());
        Self { target, operation: self.operation, attributes, also: Vec::new() }
    }

    pub fn get(&self, name: &str) -> Option<&Attribute<'a>> {
        self.attributes.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        if let Attribute::Text(text) = self.get(name)? { Some(text) } else { None }
    }

    /// Returns the name and value of the attribute that holds a UUID, if there is one.
    pub fn uuid(&self) -> Option<(&'static str, Option<Uuid>)> {
        self.attributes.iter().find_map(|(name, value)| match value {
            Attribute::Uuid(uuid) => Some((*name, *uuid)),
            _ => None,
        })
    }

    pub fn into_owned(self) -> Request<'static> {
        fn own<T: ToOwned + ?Sized>(value: Cow<'_, T>) -> Cow<'static, T> {
            Cow::Owned(value.into_owned())
        }
        let attributes = self.attributes.into_iter().map(|(name, value)| match value {
            Attribute::Any => (name, Attribute::Any),
            Attribute::Uuid(uuid) => (name, Attribute::Uuid(uuid)),
            Attribute::Text(text) => (name, Attribute::Text(own(text))),
            Attribute::Template(text) => (name, Attribute::Template(own(text))),
            Attribute::Arguments(all) => (name, Attribute::Arguments(own(all))),
            Attribute::PartialArguments(some) => (name, Attribute::PartialArguments(own(some))),
        });
        let (target, operation) = (own(self.target), self.operation);
        let also = self.also.into_iter().map(Self::into_owned).collect();
        Request { target, operation, attributes: attributes.collect(), also }
    }
}

impl<'a> From<&'a str> for Attribute<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}
