//! What a piece of JSON must look like. No shape admits free text, so none can hold a path.

use crate::protocol::Json;

pub enum Shape {
    OneOf(&'static [&'static str]),
    /// At most so many letters, digits and these other characters.
    Word(usize, &'static str),
    Count,
    Number,
    Flag,
    OrNull(&'static Shape),
    List(usize, &'static Shape),
    /// Exactly these members.
    Record(&'static [(&'static str, Shape)]),
}

impl Shape {
    pub fn fits(&self, value: &Json) -> bool {
        match (self, value) {
            (Self::OneOf(choices), Json::String(text)) => choices.contains(&text.as_str()),
            (Self::Word(max, others), Json::String(text)) => {
                (1..=*max).contains(&text.len())
                    && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
            }
            (Self::Count, _) => count(value).is_some(),
            (Self::Number, Json::Number(_)) | (Self::Flag, Json::Bool(_)) => true,
            (Self::OrNull(shape), _) => *value == Json::Null || shape.fits(value),
            (Self::List(max, shape), Json::Array(items)) => {
                items.len() <= *max && items.iter().all(|item| shape.fits(item))
            }
            (Self::Record(wanted), Json::Object(members)) => {
                let has =
                    |name: &str, shape: &Self| members.get(name).is_some_and(|it| shape.fits(it));
                members.len() == wanted.len() && wanted.iter().all(|(name, shape)| has(name, shape))
            }
            _ => false,
        }
    }
}

pub fn count(value: &Json) -> Option<u64> {
    if let Json::Number(digits) = value { digits.parse().ok() } else { None }
}
