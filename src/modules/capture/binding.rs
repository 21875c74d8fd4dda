//! `binding.json`: the one run, VM, capture and Actor that a link is for.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toml::Spanned;
use uuid::Uuid;

use crate::os::files;
use crate::policy::{Diagnostic, Source};
use crate::protocol::{Json, parse_strict};

const SCHEMA: &str = "projectbuddy/active-capture-binding@1";
const LARGEST: usize = 16 << 10;

/// It has no `Debug`, since none of it may reach a log.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Binding {
    pub schema: String,
    pub grant_run_id: String,
    pub vm_uuid: String,
    pub capture_run_id: String,
    pub actor_source: ActorSource,
    pub contract_sha256: String,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ActorSource {
    pub repository: String,
    pub revision: String,
    pub server_name: String,
    pub server_version: String,
    pub protocol_version: String,
}

impl ActorSource {
    pub fn of_release(revision: String, server_version: String) -> Self {
        Self {
            repository: "svelderrainruiz/labview-benchmark-actor".into(),
            revision,
            server_name: "labview-benchmark-actor".into(),
            server_version,
            protocol_version: "2025-06-18".into(),
        }
    }

    pub(super) fn describes(&self, identity: Option<&Json>, protocol: Option<&str>) -> bool {
        let member = |name| identity.and_then(|identity| identity.get(name)?.as_str());
        member("name") == Some(&self.server_name)
            && member("version") == Some(&self.server_version)
            && protocol == Some(&self.protocol_version)
    }
}

pub(super) fn is_lower_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub(super) fn is_uuid(text: &str) -> bool {
    Uuid::try_parse(text).is_ok_and(|uuid| uuid.to_string() == text)
}

pub fn is_revision(text: &str) -> bool {
    is_lower_hex(text, 40)
}

impl Binding {
    pub fn new(
        run: String,
        vm: Uuid,
        capture: Uuid,
        actor: ActorSource,
        contract: String,
    ) -> Result<Self, String> {
        Self {
            schema: SCHEMA.into(),
            grant_run_id: run,
            vm_uuid: vm.to_string(),
            capture_run_id: capture.to_string(),
            actor_source: actor,
            contract_sha256: contract,
        }
        .checked()
    }

    /// An error quotes no value.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let json = parse_strict(bytes, 4).map_err(|_| "it is not JSON, or repeats a key")?;
        let binding: Self = serde_json::from_value(json.to_value()).map_err(|error| match error
            .to_string()
        {
            missing if missing.starts_with("missing field") => missing.replace("field", "member"),
            _ => "it has an unknown member, or one of the wrong type".to_owned(),
        })?;
        binding.checked()
    }

    pub fn read(path: &Path) -> Result<Self, String> {
        let text = files::read_text(path, LARGEST).map_err(|error| error.to_string());
        text.and_then(|text| Self::parse(text.as_bytes()))
            .map_err(|why| format!("cannot use the binding: {why}"))
    }

    pub(super) fn named_in(policy: &Source, path: &Spanned<PathBuf>) -> Result<Self, Diagnostic> {
        Self::read(&policy.resolve(path.get_ref()))
            .map_err(|why| Diagnostic::at(path, why).help("`keystile capture prepare` writes one"))
    }

    fn checked(self) -> Result<Self, String> {
        let actor = &self.actor_source;
        let texts = [
            &self.grant_run_id,
            &actor.repository,
            &actor.server_name,
            &actor.server_version,
            &actor.protocol_version,
        ];
        let checks = [
            (self.schema == SCHEMA, &format!("`schema` must be {SCHEMA}") as &str),
            (is_uuid(&self.vm_uuid), "`vmUuid` must be a lower-case UUID"),
            (is_uuid(&self.capture_run_id), "`captureRunId` must be a lower-case UUID"),
            (is_revision(&actor.revision), "`revision` must be 40 lower-case hex digits"),
            (
                is_lower_hex(&self.contract_sha256, 64),
                "`contractSha256` must be 64 lower-case hex digits",
            ),
            (
                texts.iter().all(|text| (1..=256).contains(&text.len())),
                "each name must have 1 to 256 bytes",
            ),
        ];
        let failed = checks.iter().find(|(holds, _)| !holds).map(|(_, why)| (*why).to_owned());
        failed.map_or(Ok(self), Err)
    }

    /// The parts in which the two differ.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let parts = |binding: &Self| {
            let actor = &binding.actor_source;
            let server = [
                &actor.repository,
                &actor.server_name,
                &actor.server_version,
                &actor.protocol_version,
            ];
            [
                ("server", format!("{server:?}")),
                ("revision", actor.revision.clone()),
                ("run", binding.grant_run_id.clone()),
                ("VM", binding.vm_uuid.clone()),
                ("capture", binding.capture_run_id.clone()),
                ("contract", binding.contract_sha256.clone()),
            ]
        };
        parts(self)
            .into_iter()
            .zip(parts(other))
            .filter(|(ours, theirs)| ours != theirs)
            .map(|((name, _), _)| name)
            .collect()
    }

    /// Firmware stores the first three fields in either byte order, by the VM's age.
    pub(super) fn is_for_vm(&self, found: Uuid) -> bool {
        [found, Uuid::from_bytes_le(found.into_bytes())]
            .iter()
            .any(|uuid| uuid.to_string() == self.vm_uuid)
    }
}
