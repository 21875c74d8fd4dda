//! `get_memory`, `set_memory` and `list_memory`.

use std::collections::BTreeMap;

use nostr::event::Event;
use serde_json::{Value, json};

use super::call::Call;
use super::pages::{Position, hit_row_limit};
use crate::domain::{Code, Refusal, Slug};
use crate::relay::Wanted;
use crate::vault::{Recall, Remember, in_memory};

impl Call<'_> {
    pub async fn get_memory(&self) -> Result<Value, Refusal> {
        let slug = self.given.slug()?;
        let permit = self.context.authorize(Recall { slug: Some(slug.clone()) })?;
        let versions = self.records(Some(&slug)).await?;
        match versions.iter().find_map(|event| self.custody.vault.read_memory(&permit, event)) {
            Some((slug, Some(value))) => Ok(json!({ "slug": slug, "value": value })),
            _ => Err(Refusal::new(Code::NotFound, "Nothing is saved under that slug.")),
        }
    }

    pub async fn set_memory(&self) -> Result<Value, Refusal> {
        let (slug, value) = (self.given.slug()?, self.given.long_text("value")?);
        if slug.is_core() && value.is_empty() {
            let message = "`core` cannot be deleted. Give it new text.";
            return Err(Refusal::new(Code::EmptyContent, message));
        }
        let versions = self.records(Some(&slug)).await?;
        let after = versions.first().map(|newest| newest.created_at.as_secs());
        let sign = |_| {
            let value = (!value.is_empty()).then(|| value.to_owned());
            let record = Remember { slug: slug.clone(), value, after };
            self.custody.vault.sign_memory(self.context.authorize(record)?)
        };
        self.relay.publish_repeatable(&sign).await
    }

    pub async fn list_memory(&self) -> Result<Value, Refusal> {
        let permit = self.context.authorize(Recall { slug: None })?;
        let records = self.records(None).await?;
        let read = |event| self.custody.vault.read_memory(&permit, event);
        let newest: BTreeMap<_, _> = records.iter().rev().filter_map(read).collect();
        let authority = self.context.authority();
        let is_allowed = |slug: &Slug| authority.allows(&in_memory(self.relay.tool, Some(slug)));
        let kept = newest.into_iter().filter_map(|(slug, value)| value.and(Some(slug)));
        let slugs: Vec<Slug> = kept.filter(is_allowed).collect();
        Ok(json!({ "slugs": slugs, "incomplete": hit_row_limit(records.len()).then_some(true) }))
    }

    /// Returns the records, newest first.
    async fn records(&self, slug: Option<&Slug>) -> Result<Vec<Event>, Refusal> {
        let address = self.custody.vault.memory_address(slug)?;
        let mut records = self.relay.look_up(None, Wanted::Memory(address)).await?;
        records.sort_by_key(Position::of);
        Ok(records)
    }
}
