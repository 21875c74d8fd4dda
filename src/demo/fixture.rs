//! What the demo runs against: a relay with two channels, a repository, throwaway keys, a note, and a policy.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use nostr::event::{Event, EventBuilder, FinalizeEvent, Kind, Tag};
use nostr::{key::Keys, nips::nip44};
use serde_json::{Value, json};
use tokio::process::Command;

use super::relay::{Hub, Relay};
use super::servers::DESCRIPTION_FILE;
use crate::domain::{
    Address, OwnerTag, PublicKey, kind::REACTION, kind::REPOSITORY, random, text::printable,
};
use crate::os::console::{Result, say};
use crate::os::net::{Access, Listener};
use crate::os::{self, files};
use crate::vault::QUESTION_TAG;

pub const GENERAL: &str = "3f0c1a52-7b1e-4c55-9d0a-6e2f8b7c4d11";
pub const PAYROLL: &str = "9b7d2e40-5c1a-4f83-b6e2-0d4a8c3f7e55";

pub struct Fixture {
    folder: TempFolder,
    hub: Arc<Hub<Relay>>,
    agent: Keys,
    owner: Keys,
    pub question: Event,
    /// Its URL.
    pub repository: String,
    pub audit_key: PublicKey,
}

struct TempFolder(PathBuf);

impl Drop for TempFolder {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

impl Fixture {
    pub async fn new() -> Result<Self> {
        let listener = Listener::bind(&Address::loopback(0), Access::Anyone).await?;
        let url = format!("ws://{}", listener.address()?);
        let (owner, agent) = (Keys::generate(), Keys::generate());
        let mut relay = Relay::new(&url, Keys::generate());
        relay.admit_only([owner.public_key()]);
        let question = populate(&mut relay, &owner, &agent)?;
        let hub = Hub::new(relay);
        tokio::spawn(Arc::clone(&hub).serve(listener));

        let name = format!("keystile-demo-{}", hex::encode(random::<6>()?));
        let path = std::path::absolute(std::env::temp_dir().join(name))?;
        files::create_private_folder(&path)?;
        hub.with(|relay| relay.repositories = Some(path.join("repositories")));
        let repository =
            format!("{}/git/{}/web", url.replacen("ws", "http", 1), owner.public_key());
        let signature = owner.sign_schnorr(OwnerTag::digest(&agent.public_key(), ""));
        let owner_tag = json!(["auth", owner.public_key(), "", signature]).to_string();
        let signer = Keys::generate();
        let fixture = Self {
            folder: TempFolder(path),
            hub,
            agent,
            owner,
            question,
            repository,
            audit_key: signer.public_key(),
        };

        let policy = include_str!("policy.toml")
            .replace("RELAY_URL", &url)
            .replace("GENERAL", GENERAL)
            .replace("THIS_PROGRAM", &quoted(&std::env::current_exe()?))
            .replace("NOTES_FOLDER", &quoted(&fixture.path("notes")));
        fixture.write("keystile.toml", &policy)?;
        fixture.write("agent.key", &fixture.agent_secret())?;
        fixture.write("owner.key", &fixture.owner.secret_key().to_secret_hex())?;
        fixture.write("audit.key", &signer.secret_key().to_secret_hex())?;
        fixture.write("owner.tag", &owner_tag)?;
        fixture.write("notes/build.md", "Release on Friday.")?;
        fixture.write(DESCRIPTION_FILE, "Reads a note.")?;
        Ok(fixture)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.0.join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> std::io::Result<()> {
        files::replace(&self.path(name), text, 0o600)
    }

    pub fn agent_secret(&self) -> String {
        self.agent.secret_key().to_secret_hex()
    }

    /// Returns a command for this binary, with that policy and none of the user's own settings.
    pub fn keystile(&self, policy: &str) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        let is_ours = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"KEYSTILE_");
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| !is_ours(name)));
        // Confinement makes a folder there.
        command.env("HOME", &self.folder.0);
        command.arg("-c").arg(self.path(policy)).kill_on_drop(true);
        Ok(command)
    }

    pub fn messages(&self) -> Vec<Event> {
        self.hub.with(|relay| relay.messages().filter(|it| !is_question(it)).cloned().collect())
    }

    pub fn question_to_owner(&self) -> Option<Event> {
        self.hub.with(|relay| relay.messages().find(|it| is_question(it)).cloned())
    }

    pub fn react_as_owner(&self, message: &Event, emoji: &str) -> Result {
        let reaction =
            EventBuilder::new(Kind::from_u16(REACTION), emoji).tag(Tag::event(message.id));
        let reaction = reaction.finalize(&self.owner)?;
        Ok(self.hub.with(|relay| relay.ingest(&reaction, os::now().unix_seconds())).map(drop)?)
    }

    pub fn frames(&self) -> Vec<Event> {
        self.hub.with(|relay| relay.frames().cloned().collect())
    }

    pub fn decrypt_as_owner(&self, frame: &Event) -> Option<Value> {
        let plaintext = nip44::decrypt(self.owner.secret_key(), &frame.pubkey, &frame.content);
        serde_json::from_str(&plaintext.ok()?).ok()
    }

    pub fn show_message(&self, message: &Event) -> Result {
        message.verify().map_err(|_| "the relay holds an event that does not verify")?;
        let in_general = message.tags.iter().any(|tag| tag.as_slice() == ["h", GENERAL]);
        let channel = if in_general { "general" } else { "payroll" };
        let author = if message.pubkey == self.agent.public_key() { "Scout" } else { "Olive" };
        // A link's digest would be starred out, since it looks like a key.
        let text = message.content.split("(http").next().unwrap_or_default().replace('\n', " ");
        let indent = if message.tags.event_ids().next().is_some() { "  ↳ " } else { "" };
        say(format!("  #{channel}  {indent}{author}: {}", printable(&text)))
    }
}

fn is_question(message: &Event) -> bool {
    message.tags.iter().any(|tag| tag.kind() == QUESTION_TAG)
}

/// Returns the path as a string of JSON or TOML.
pub fn quoted(path: &Path) -> String {
    json!(path.to_string_lossy()).to_string()
}

/// Scout is a member of both channels, so only the policy keeps it out of #payroll.
fn populate(relay: &mut Relay, owner: &Keys, agent: &Keys) -> Result<Event, String> {
    let mut add = |author: &Keys, kind, content: &str, tags: &[[&str; 2]]| {
        let tags = tags.iter().map(|[name, value]| Tag::custom(*name, [*value]));
        let event = EventBuilder::new(Kind::from_u16(kind), content).tags(tags).finalize(author);
        let event = event.map_err(|error| error.to_string())?;
        relay.ingest(&event, os::now().unix_seconds()).map(|_| event)
    };
    let scout = agent.public_key().to_hex();
    add(owner, 0, r#"{"display_name":"Olive"}"#, &[])?;
    add(agent, 0, r#"{"display_name":"Scout"}"#, &[])?;
    for (channel, name) in [(GENERAL, "general"), (PAYROLL, "payroll")] {
        add(owner, 9007, "", &[["h", channel], ["name", name], ["visibility", "private"]])?;
        add(owner, 9000, "", &[["h", channel], ["p", &scout], ["role", "bot"]])?;
    }
    add(owner, REPOSITORY, "", &[["d", "web"], ["buzz-channel", GENERAL]])?;
    add(owner, 9, "@Scout is the build green?", &[["h", GENERAL], ["p", &scout]])
}
