//! `binding.json`: the one run, VM, capture and Actor that a link is for.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toml::Spanned;
use uuid::Uuid;

use crate::os::files;
use crate::policy::{Diagnostic, Source};
use crate::protocol::{Json, parse_strict};

const SCHEMA: &str = "projectbuddy/active-capture-binding@1";
const MAX_BYTES: usize = 16 << 10;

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

    fn names(&self) -> [&String; 4] {
        [&self.repository, &self.server_name, &self.server_version, &self.protocol_version]
    }

    pub fn describes(&self, identity: Option<Json<'_>>, protocol: Option<&str>) -> bool {
        let says = |name, text: &str| identity.and_then(|it| it.string(name)) == Some(text.into());
        says("name", &self.server_name)
            && says("version", &self.server_version)
            && protocol == Some(&self.protocol_version)
    }
}

pub fn is_lower_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub fn is_uuid(text: &str) -> bool {
    Uuid::try_parse(text).is_ok_and(|uuid| uuid.to_string() == text)
}

pub fn is_revision(text: &str) -> bool {
    is_lower_hex(text, 40)
}

impl Binding {
    pub fn new(
        grant_run_id: String,
        vm: Uuid,
        capture: Uuid,
        actor_source: ActorSource,
        contract_sha256: String,
    ) -> Result<Self, String> {
        let (schema, vm_uuid, capture_run_id) =
            (SCHEMA.into(), vm.to_string(), capture.to_string());
        Self { schema, grant_run_id, vm_uuid, capture_run_id, actor_source, contract_sha256 }
            .checked()
    }

    /// An error quotes no value.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let json = parse_strict(bytes, 4).map_err(|_| "it is not JSON, or repeats a key")?;
        match Self::deserialize(json.json().to_value()).map_err(|error| error.to_string()) {
            Ok(binding) => binding.checked(),
            Err(why) if why.starts_with("missing field") => Err(why.replace("field", "member")),
            Err(_) => Err("it has an unknown member, or one of the wrong type".into()),
        }
    }

    pub fn read(path: &Path) -> Result<Self, String> {
        let text = files::read_text(path, MAX_BYTES).map_err(|error| error.to_string());
        text.and_then(|text| Self::parse(text.as_bytes()))
            .map_err(|why| format!("cannot use the binding: {why}"))
    }

    pub(super) fn named_in(policy: &Source, path: &Spanned<PathBuf>) -> Result<Self, Diagnostic> {
        Self::read(&policy.resolve(path.get_ref()))
            .map_err(|why| Diagnostic::at(path, why).help("`keystile capture prepare` writes one"))
    }

    fn checked(self) -> Result<Self, String> {
        let actor = &self.actor_source;
        let is_name = |text: &String| (1..=256).contains(&text.len());
        let are_names = is_name(&self.grant_run_id) && actor.names().into_iter().all(is_name);
        let is_digest = is_lower_hex(&self.contract_sha256, 64);
        let checks = [
            (self.schema == SCHEMA, &format!("`schema` must be {SCHEMA}") as &str),
            (is_uuid(&self.vm_uuid), "`vmUuid` must be a lower-case UUID"),
            (is_uuid(&self.capture_run_id), "`captureRunId` must be a lower-case UUID"),
            (is_revision(&actor.revision), "`revision` must be 40 lower-case hex digits"),
            (is_digest, "`contractSha256` must be 64 lower-case hex digits"),
            (are_names, "each name must have 1 to 256 bytes"),
        ];
        checks.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, why)| Err(*why))?;
        Ok(self)
    }

    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let parts = [
            ("server", self.actor_source.names() == other.actor_source.names()),
            ("revision", self.actor_source.revision == other.actor_source.revision),
            ("run", self.grant_run_id == other.grant_run_id),
            ("VM", self.vm_uuid == other.vm_uuid),
            ("capture", self.capture_run_id == other.capture_run_id),
            ("contract", self.contract_sha256 == other.contract_sha256),
        ];
        parts.into_iter().filter(|(_, is_same)| !is_same).map(|(name, _)| name).collect()
    }

    /// Firmware stores the first three fields in either byte order, by the VM's age.
    pub(super) fn is_for_vm(&self, actual: Uuid) -> bool {
        let swapped = Uuid::from_bytes_le(actual.into_bytes());
        [actual, swapped].iter().any(|uuid| uuid.to_string() == self.vm_uuid)
    }
}
