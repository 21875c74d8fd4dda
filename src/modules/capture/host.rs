//! `[servers.NAME.guest]`: the host's end.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::{Binding, link::Terms};
use crate::domain::Address;
use crate::policy::{Diagnostic, SecretSource, Table};
use crate::server::Host;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Guest")]
pub struct HostTable {
    /// The VM's forwarded port, on loopback.
    #[schemars(with = "Address")]
    connect: Spanned<Address>,
    #[schemars(with = "SecretSource")]
    secret: Spanned<SecretSource>,
    #[schemars(with = "PathBuf")]
    binding: Spanned<PathBuf>,
    #[schemars(with = "Option<VmCheck>")]
    vm_check: Option<Spanned<VmCheck>>,
    /// The address that the guest sees us as.
    source: Option<Ipv4Addr>,
}

#[derive(Deserialize, PartialEq, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum VmCheck {
    VirtualBox,
    Off,
}

/// The table and its binding. The secret is not read yet.
pub struct HostSpec {
    written: HostTable,
    pub binding: Binding,
}

pub struct HostEnd {
    pub connect: SocketAddr,
    pub terms: Terms,
    /// The address that the guest must see us as. It is `None` if the VM is not checked.
    pub source: Option<Ipv4Addr>,
}

impl HostSpec {
    pub fn read(table: Table<'_>) -> Result<Self, Diagnostic> {
        let policy = table.source();
        let written: HostTable = table.decode()?;
        Ok(Self { binding: Binding::named_in(policy, &written.binding)?, written })
    }

    pub fn open(&self, host: &mut Host<'_>) -> Result<HostEnd, Diagnostic> {
        let HostTable { connect, secret, vm_check, source, .. } = &self.written;
        let off = vm_check.as_ref().filter(|check| *check.get_ref() == VmCheck::Off);
        let message = "`vm_check` is off, so the VM and its forward are not verified";
        host.diagnostics.extend(off.map(|off| Diagnostic::at(off, message).warning()));
        let connect = match connect.get_ref() {
            Address::Tcp(address) if address.ip() == Ipv4Addr::LOCALHOST => *address,
            Address::Tcp(address) if address.ip().is_loopback() && off.is_some() => *address,
            _ => {
                return Err(Diagnostic::at(connect, "the host dials loopback only")
                    .help(r#"write "127.0.0.1:PORT""#));
            }
        };
        let source = off.is_none().then(|| source.unwrap_or(super::virtualbox::USUAL_SOURCE));
        Ok(HostEnd { connect, terms: Terms::read(secret, &self.binding, host)?, source })
    }
}
