//! `[link]`: the guest's end.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;
use uuid::Uuid;

use super::{actor::CAPTURE_VARIABLE, binding::Binding, link::Terms};
use crate::modules::gateway::Pinned;
use crate::os;
use crate::policy::schema::OrReference;
use crate::policy::{Diagnostic, SecretSource, Table, Vars};
use crate::server::Host;

const WRONG_VM: &str = "binding_mismatch: this is not the VM that the binding names, or its \
    hardware UUID differs from its UUID; then give `vm_uuid` a file";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Link")]
pub struct GuestTable {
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
    written: GuestTable,
    span: Range<usize>,
    pub binding: Binding,
}

pub struct GuestEnd {
    pub listen: SocketAddr,
    pub allow_from: Vec<IpAddr>,
    pub terms: Terms,
    pub role: String,
    pub vars: Vars,
    /// What `vm_uuid` names, if the UUID is not the firmware's, and if that could be read.
    vm_uuid: Option<Option<String>>,
}

impl GuestSpec {
    pub fn read(table: Table<'_>) -> Result<Self, Diagnostic> {
        let (span, policy) = (table.span(), table.source());
        let written: GuestTable = table.decode()?;
        let sources = written.allow_from.get_ref();
        if sources.is_empty() || sources.iter().any(IpAddr::is_unspecified) {
            let message = "list each address that the host comes from";
            return Err(Diagnostic::at(&written.allow_from, message)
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
        let part = match pinned.revision().as_deref() == Some(&actor.revision) {
            true if actor.describes(pinned.identity(), pinned.protocol().as_deref()) => {
                return Ok(());
            }
            true => "server name, version or protocol",
            false => "revision",
        };
        let message = format!("binding_mismatch: the binding's {part} is not the pinned Actor's");
        let pin = format!("keystile pin {server} --revision SHA");
        let help = format!("install the Actor that it names, and run `{pin}`");
        Err(Diagnostic::at(&self.written.binding, message).help(help))
    }

    pub fn open(&self, host: &mut Host<'_>) -> Result<GuestEnd, Diagnostic> {
        let GuestTable { listen, allow_from, secret, vm_uuid, role, .. } = &self.written;
        let place = Some(role.as_ref().map_or(self.span.clone(), Spanned::span));
        let at_role = |why| Diagnostic::new(place.clone(), why);
        let role = host.roles.select(role.as_ref().map(|it| &**it.get_ref())).map_err(at_role)?;
        let (mut vars, capture) = (Vars::new(), &self.binding.capture_run_id);
        if role.vars.contains_key(CAPTURE_VARIABLE) {
            role.bind(&mut vars, CAPTURE_VARIABLE, capture).map_err(at_role)?;
        }
        let read = |place: &Spanned<toml::Value>| {
            let wrong = |_| Diagnostic::at(place, r#"expected "smbios" or { file = "PATH" }"#);
            let source = place.get_ref().clone().try_into().map_err(wrong)?;
            let text = host.setting(&Spanned::new(place.span(), source)).ok().flatten();
            Ok::<_, Diagnostic>(text.map(|text| text.to_string()))
        };
        let vm_uuid = vm_uuid.as_ref().filter(|it| it.get_ref().as_str() != Some("smbios"));
        let vm_uuid = vm_uuid.map(read).transpose()?;
        // The secret guards only this server, so it is no exposure if that could read it.
        for program in host.programs.iter_mut().filter(|it| it.name == *self.server().get_ref()) {
            program.secrets.push(secret.get_ref().clone().resolved(host.tables.source()));
        }
        let allow_from = allow_from.get_ref().iter().map(IpAddr::to_canonical).collect();
        let terms = Terms::read(secret, &self.binding, host)?;
        Ok(GuestEnd { listen: *listen, allow_from, terms, role: role.name.clone(), vars, vm_uuid })
    }
}

impl GuestEnd {
    /// It catches a mix-up. The UUID is neither secret nor attested.
    pub fn check_vm(&self) -> Result<(), String> {
        let uuid = match &self.vm_uuid {
            None => os::firmware_uuid().map_err(|error| error.to_string()),
            Some(None) => Err("`vm_uuid` names nothing that can be read".into()),
            Some(Some(text)) => Uuid::try_parse(text).map_err(|_| "`vm_uuid` holds no UUID".into()),
        };
        let uuid = uuid.map_err(|why| format!("cannot tell which VM this is: {why}"))?;
        if self.terms.binding.is_for_vm(uuid) { Ok(()) } else { Err(WRONG_VM.into()) }
    }
}
