//! `send_diff` and `message_owner`.

use serde_json::{Value, json};

use super::arguments::must_be;
use super::call::Call;
use super::idempotency::digest;
use super::mentions::Report;
use super::send::draft;
use crate::domain::{Code, Refusal};
use crate::vault::{Diff, Form, OpenConversation};

/// Buzz takes no longer one.
const MAX_DIFF: usize = 60 << 10;

impl Call<'_> {
    pub async fn send_diff(&self) -> Result<Value, Refusal> {
        let (patch, channel) = (self.given.not_blank("diff")?, self.given.channel()?);
        let (repo, commit) = (self.given.required("repo")?, self.given.required("commit")?);
        if patch.len() > MAX_DIFF {
            let message = format!(
                "A diff may have {MAX_DIFF} bytes. Send one file's at a time, or attach it."
            );
            return Err(Refusal::new(Code::ContentTooLarge, message));
        }
        let is_plain =
            |url: url::Url| ["http", "https"].contains(&url.scheme()) && url.password().is_none();
        if repo.contains(|c: char| c.is_whitespace() || c.is_control())
            || !repo.parse().is_ok_and(is_plain)
        {
            return Err(must_be("repo", "an http or https URL, with no password"));
        }
        if !(7..=64).contains(&commit.len()) || !commit.bytes().all(|byte| byte.is_ascii_hexdigit())
        {
            return Err(must_be("commit", "7 to 64 hex digits"));
        }
        let [file, description] = ["file", "description"]
            .map(|name| self.given.optional(name).map(|it| it.map(Into::into)));
        let diff = Diff {
            repo: repo.into(),
            commit: commit.into(),
            file: file?,
            description: description?,
        };
        let parent = self.given.optional_event("reply_to")?;
        let fingerprint = || {
            let parts =
                json!([[patch, repo, commit], diff.file, diff.description, channel, parent]);
            digest(&parts.to_string())
        };
        let keyed = self.given.optional("idempotency_key")?.map(|key| (key, fingerprint()));
        let compose = async {
            let reply = self.place_reply(parent, channel, false).await?;
            let mut mentions = Report::default();
            mentions.notify_parties(&self.relay.channel_type(channel).await?);
            Ok(draft((channel, reply), patch, Form::Diff(diff.into()), mentions))
        };
        self.post_in(channel, keyed, compose).await
    }

    pub async fn message_owner(&self) -> Result<Value, Refusal> {
        let (content, vault) = (self.given.content()?, &self.custody.vault);
        let sign = || vault.sign_conversation(self.context.authorize(OpenConversation)?);
        let (channel, mut mentions) =
            (self.relay.open_conversation(sign).await?, Report::default());
        vault.owner().into_iter().for_each(|owner| mentions.notify(owner));
        let (message, result) = draft((channel, None), content, Form::ToOwner, mentions);
        self.post(&message, result).await
    }
}
