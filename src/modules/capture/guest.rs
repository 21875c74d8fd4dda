//! `[link]`: the guest's end.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::path::PathBuf;

use futures_util::future::BoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use toml::Spanned;
use uuid::Uuid;

use super::link::{Secret, Terms};
use super::{Binding, CAPTURE_VARIABLE};
use crate::modules::Module;
use crate::modules::gateway::pin::Pinned;
use crate::os;
use crate::policy::schema::OrReference;
use crate::policy::{Diagnostic, Diagnostics, Roles, SecretSource, Source, Table, Target, Vars};

pub const LINK: &str = "link";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Link")]
struct Written {
    #[serde(default = "every_address")]
    listen: SocketAddr,
    /// The addresses that the host comes from.
    #[schemars(with = "Vec<IpAddr>")]
    allow_from: Spanned<Vec<IpAddr>>,
    #[schemars(with = "SecretSource")]
    secret: Spanned<SecretSource>,
    #[schemars(with = "PathBuf")]
    binding: Spanned<PathBuf>,
    /// "smbios", or a file that holds it.
    #[schemars(with = "Option<OrReference<String>>")]
    vm_uuid: Option<Spanned<toml::Value>>,
    #[schemars(with = "String")]
    server: Spanned<String>,
    #[schemars(with = "Option<String>")]
    role: Option<Spanned<String>>,
}

fn every_address() -> SocketAddr {
    ([0, 0, 0, 0], 7452).into()
}

/// The table and its binding. The secret is not read yet.
pub struct GuestSpec {
    written: Written,
    span: Range<usize>,
    pub binding: Binding,
}

pub struct GuestEnd {
    pub listen: SocketAddr,
    pub allow_from: Vec<IpAddr>,
    pub terms: Terms,
    pub server: String,
    pub role: String,
    pub vars: Vars,
    pub secret_source: SecretSource,
    /// Where the VM's UUID is, if not in the firmware.
    vm_uuid: Option<SecretSource>,
}

impl GuestSpec {
    pub(super) fn read(table: Table<'_>) -> Result<Self, Diagnostic> {
        let (span, policy) = (table.span(), table.source());
        let written: Written = table.decode()?;
        let sources = written.allow_from.get_ref();
        if sources.is_empty() || sources.iter().any(IpAddr::is_unspecified) {
            return Err(Diagnostic::at(
                &written.allow_from,
                "list each address that the host comes from",
            )
            .help(r#"behind VirtualBox's default NAT that is "10.0.2.2""#));
        }
        Ok(Self { binding: Binding::named_in(policy, &written.binding)?, written, span })
    }

    pub fn server(&self) -> &Spanned<String> {
        &self.written.server
    }

    /// The Actor never says which revision it is, so the lock has to.
    pub fn check_pin(&self, pinned: &Pinned) -> Result<(), Diagnostic> {
        let (actor, server) = (&self.binding.actor_source, self.server().get_ref());
        let part = match pinned.revision() == Some(&actor.revision) {
            true if actor.describes(pinned.identity(), pinned.protocol()) => return Ok(()),
            true => "server name, version or protocol",
            false => "revision",
        };
        Err(Diagnostic::at(
            &self.written.binding,
            format!("binding_mismatch: the binding's {part} is not the pinned Actor's"),
        )
        .help(format!(
            "install the Actor that it names, and run `keystile pin {server} --revision SHA`"
        )))
    }

    pub fn open(
        &self,
        policy: &Source,
        roles: &Roles,
        diagnostics: &mut Diagnostics,
    ) -> Result<GuestEnd, Diagnostic> {
        let Written { listen, allow_from, secret, vm_uuid, server, role, .. } = &self.written;
        let place = Some(role.as_ref().map_or(self.span.clone(), Spanned::span));
        let at_role = |why| Diagnostic::new(place.clone(), why);
        let role =
            roles.select(role.as_ref().map(|name| name.get_ref().as_str())).map_err(at_role)?;
        let mut vars = Vars::new();
        if role.vars.contains_key(CAPTURE_VARIABLE) {
            role.bind(&mut vars, CAPTURE_VARIABLE, &self.binding.capture_run_id)
                .map_err(at_role)?;
        }
        let vm_uuid = vm_uuid
            .as_ref()
            .filter(|place| place.get_ref().as_str() != Some("smbios"))
            .map(|place| {
                let source = place.get_ref().clone().try_into::<SecretSource>();
                source
                    .map(|source| source.resolved(policy))
                    .map_err(|_| Diagnostic::at(place, r#"expected "smbios" or { file = "PATH" }"#))
            });
        Ok(GuestEnd {
            listen: *listen,
            allow_from: allow_from.get_ref().iter().map(IpAddr::to_canonical).collect(),
            terms: Terms {
                secret: Secret::read(secret, policy, diagnostics)?,
                binding: self.binding.clone(),
            },
            server: server.get_ref().clone(),
            role: role.name.clone(),
            vars,
            secret_source: secret.get_ref().clone().resolved(policy),
            vm_uuid: vm_uuid.transpose()?,
        })
    }
}

impl GuestEnd {
    /// It catches a mix-up. The UUID is neither secret nor attested.
    pub fn check_vm(&self) -> Result<(), String> {
        let uuid = match &self.vm_uuid {
            None => os::firmware_uuid().map_err(|error| error.to_string()),
            Some(source) => {
                let text =
                    source.read().ok().flatten().ok_or("`vm_uuid` names nothing that can be read");
                text.and_then(|text| {
                    Uuid::try_parse(text.trim()).map_err(|_| "`vm_uuid` holds no UUID")
                })
                .map_err(str::to_owned)
            }
        };
        match self
            .terms
            .binding
            .is_for_vm(uuid.map_err(|why| format!("cannot tell which VM this is: {why}"))?)
        {
            true => Ok(()),
            false => Err("binding_mismatch: this is not the VM that the binding names, or its hardware UUID differs from its UUID; then give `vm_uuid` a file".into()),
        }
    }
}

/// It offers no target: it is a door to one of the gateway's.
impl Module for GuestEnd {
    fn schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<Written>()
    }

    fn targets(_: &Table<'_>) -> Vec<Target> {
        Vec::new()
    }

    fn is_ready(&self) -> bool {
        true
    }

    fn drain(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}
