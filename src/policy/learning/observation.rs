//! One line of the file of `--learn`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::policy::{Attribute, Request, TargetSchema, Vars};
use crate::protocol::Json;

const VERSION: u32 = 1;
const MAX_ARGUMENTS: usize = 64;
const MAX_NAME_LEN: usize = 128;
const MAX_VALUE_LEN: usize = 4 << 10;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Observation {
    pub keystile_learn: u32,
    pub role: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: Vars,
    pub target: String,
    pub operation: String,
    /// What was asked for, by the names that `[[tests]]` use.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, String>,
    /// A value that is long, nested or secret is null here. It is `None` if the names are not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub args: Option<BTreeMap<String, Value>>,
    /// An `ask` matched.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_asked: bool,
}

impl Observation {
    /// Each line begins so.
    pub const START: &str = r#"{"keystile_learn":"#;
    pub const MAX_FILE_BYTES: usize = 32 << 20;

    /// Its role is yet to be set. Returns `None` for a request that only completes a name.
    pub fn of(
        target: &TargetSchema,
        request: &Request<'_>,
        redact: &impl Fn(&str) -> Option<String>,
    ) -> Option<Self> {
        let (name, operation) = (target.name.clone(), request.operation.to_owned());
        let mut own = Self { keystile_learn: VERSION, target: name, operation, ..Self::default() };
        for attribute in target.selectors.iter().map(|selector| selector.attribute) {
            match request.get(attribute) {
                Some(Attribute::Text(text)) => drop(
                    own.values
                        .insert(attribute.into(), redact(text).unwrap_or_else(|| text.to_string())),
                ),
                Some(Attribute::Arguments(all)) => own.args = abridge(all.json(), redact),
                Some(Attribute::Template(_)) => return None,
                _ => {}
            }
        }
        Some(own)
    }

    pub fn to_line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default() + "\n"
    }

    pub fn parse(line: &str) -> Option<Self> {
        serde_json::from_str(line).ok().filter(|it: &Self| it.keystile_learn == VERSION)
    }

    pub fn value(&self, attribute: &str) -> Option<&str> {
        self.values.get(attribute).map(String::as_str)
    }
}

fn abridge(
    arguments: Json<'_>,
    redact: &impl Fn(&str) -> Option<String>,
) -> Option<BTreeMap<String, Value>> {
    let is_flat = |value: Json<'_>| {
        !value.is_object()
            && value.items().is_none_or(|mut all| all.all(|it| !it.text().starts_with(['{', '['])))
    };
    let is_secret = |value: Json<'_>| {
        value.leaves().any(|it| redact(&it.as_str_lossy().unwrap_or(it.text().into())).is_some())
    };
    let read = |((name, value), count): ((std::borrow::Cow<'_, str>, Json<'_>), usize)| {
        let is_kept = value.text().len() <= MAX_VALUE_LEN && is_flat(value) && !is_secret(value);
        let fits = count <= MAX_ARGUMENTS && name.len() <= MAX_NAME_LEN && redact(&name).is_none();
        fits.then(|| (name.into(), if is_kept { value.to_value() } else { Value::Null }))
    };
    arguments.members().zip(1..).map(read).collect()
}
