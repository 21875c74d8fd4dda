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
    pub fn fits(&self, value: Json<'_>) -> bool {
        match self {
            Self::OneOf(choices) => value.as_str().is_some_and(|text| choices.contains(&&*text)),
            Self::Word(max, others) => value.as_str().is_some_and(|text| {
                (1..=*max).contains(&text.len())
                    && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
            }),
            Self::Count => count(value).is_some(),
            Self::Number => value.as_number().is_some(),
            Self::Flag => value.as_bool().is_some(),
            Self::OrNull(shape) => value.is_null() || shape.fits(value),
            Self::List(max, shape) => value.items().is_some_and(|mut items| {
                items.clone().count() <= *max && items.all(|item| shape.fits(item))
            }),
            Self::Record(wanted) => {
                let has = |name, shape: &Self| value.get(name).is_some_and(|it| shape.fits(it));
                value.members().count() == wanted.len()
                    && wanted.iter().all(|(name, shape)| has(name, shape))
            }
        }
    }
}

pub fn count(value: Json<'_>) -> Option<u64> {
    value.as_number()?.parse().ok()
}
