//! `get_memory`, `set_memory` and `list_memory`.

use std::collections::BTreeMap;

use nostr::event::Event;
use serde_json::{Value, json};

use super::amend::accepted;
use super::arguments::Arguments;
use super::pages::{Position, fills_a_filter};
use super::relay_client::RelayClient;
use super::state::Custody;
use crate::domain::{Code, Refusal, Slug};
use crate::relay::Wanted;
use crate::vault::{Recall, Remember, in_memory};

impl Custody {
    pub(super) async fn get_memory(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
    ) -> Result<Value, Refusal> {
        let slug = slug_in(given)?;
        let permit = relay.context.authorize(Recall { slug: Some(slug.clone()) })?;
        let versions = self.records(relay, Some(&slug)).await?;
        match versions.iter().find_map(|event| self.vault.read_memory(&permit, event)) {
            Some((slug, Some(value))) => Ok(json!({ "slug": slug, "value": value })),
            _ => Err(Refusal::new(Code::NotFound, "Nothing is saved under that slug.")),
        }
    }

    pub(super) async fn set_memory(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
    ) -> Result<Value, Refusal> {
        let (slug, value) = (slug_in(given)?, given.long_text("value")?);
        if slug.is_core() && value.is_empty() {
            let message = "`core` cannot be deleted. Give it new text.";
            return Err(Refusal::new(Code::EmptyContent, message));
        }
        let versions = self.records(relay, Some(&slug)).await?;
        let after = versions.first().map(|newest| newest.created_at.as_secs());
        let sign = |_| {
            let value = (!value.is_empty()).then(|| value.to_owned());
            self.vault.sign_memory(relay.context.authorize(Remember {
                slug: slug.clone(),
                value,
                after,
            })?)
        };
        relay.publish_repeatable(sign).await.map(accepted)
    }

    pub(super) async fn list_memory(&self, relay: &RelayClient<'_>) -> Result<Value, Refusal> {
        let permit = relay.context.authorize(Recall { slug: None })?;
        let records = self.records(relay, None).await?;
        let oldest_first = records.iter().rev();
        let newest: BTreeMap<Slug, Option<String>> =
            oldest_first.filter_map(|event| self.vault.read_memory(&permit, event)).collect();
        let authority = relay.context.authority();
        let kept = newest.into_iter().filter_map(|(slug, value)| value.and(Some(slug)));
        let slugs: Vec<Slug> =
            kept.filter(|slug| authority.allows(&in_memory(relay.tool, Some(slug)))).collect();
        Ok(json!({ "slugs": slugs, "incomplete": fills_a_filter(records.len()).then_some(true) }))
    }

    /// Newest first.
    async fn records(
        &self,
        relay: &RelayClient<'_>,
        slug: Option<&Slug>,
    ) -> Result<Vec<Event>, Refusal> {
        let mut records =
            relay.look_up(None, Wanted::Memory(self.vault.memory_address(slug)?)).await?;
        records.sort_by_key(Position::of);
        Ok(records)
    }
}

fn slug_in(given: &Arguments<'_>) -> Result<Slug, Refusal> {
    given.required("slug")?.parse().map_err(Refusal::invalid)
}
