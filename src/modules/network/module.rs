//! `[apis]` and `[network]` as modules. Either works alone, and they run as one target.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Once};

use http::Extensions;
use schemars::{Schema, SchemaGenerator};

use super::api::{Api, Placeholders, Spec};
use super::authority::Authority;
use super::egress::Egress;
use super::rules::{API_SELECTORS, HOST, HOST_SELECTORS, NETWORK, api_schema, network_schema};
use super::{settings::Settings, state::Network, target::NetworkTarget};
use crate::domain::lock;
use crate::policy::{
    Ceiling, Diagnostic, Diagnostics, Document, FileUse, Request, Selector, Table, TargetSchema,
    Vars,
};
use crate::server::{Host, Module, Target};

pub const APIS: &str = "apis";

/// It is built first, and leaves its APIs for the other.
pub struct ApisModule;
pub struct NetworkModule;

#[derive(Clone)]
struct Apis(Arc<Mutex<Vec<Api>>>);

/// The hosts of the APIs, as rules see them.
#[derive(Debug)]
struct NeverTunnelled(Vec<String>);

impl Module for ApisModule {
    fn table(&self) -> &'static str {
        APIS
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<BTreeMap<String, Spec>>()
    }

    fn selectors(&self) -> &'static [Selector] {
        &API_SELECTORS
    }

    fn file_use(&self, keys: &[&str]) -> FileUse {
        match keys {
            // There, `file` would be the name of an API or a header.
            [] | [_] | [_, "headers"] => FileUse::None,
            [_, "ca"] => FileUse::Path,
            [_, "bearer" | "basic" | "headers", ..] => FileUse::Secret,
            _ => FileUse::Setting,
        }
    }

    fn targets(&self, table: &Table<'_>) -> Vec<TargetSchema> {
        let named = table.clone().into_named().unwrap_or_default();
        named.iter().map(|(name, _)| api_schema(name.get_ref())).collect()
    }

    fn build(
        &mut self,
        table: Option<Table<'_>>,
        host: &mut Host<'_>,
    ) -> Result<Vec<Arc<dyn Target>>, Diagnostic> {
        let mut apis = Vec::<Api>::new();
        for (name, table) in table.map(Table::into_named).transpose()?.unwrap_or_default() {
            let clash =
                Diagnostic::at(&name, "another API has this host and port with the other scheme");
            let api = Api::read(name, table, host).and_then(|new| {
                let clashes = |old: &Api| {
                    old.remote.host == new.remote.host
                        && old.remote.is_secure != new.remote.is_secure
                };
                if apis.iter().any(clashes) { Err(clash) } else { Ok(new) }
            });
            apis.extend(host.diagnostics.ok(api));
        }
        host.handles.insert(Apis(Arc::new(apis.into())));
        Ok(Vec::new())
    }
}

impl Module for NetworkModule {
    fn table(&self) -> &'static str {
        NETWORK
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<Settings>()
    }

    fn selectors(&self) -> &'static [Selector] {
        &HOST_SELECTORS
    }

    fn targets(&self, _: &Table<'_>) -> Vec<TargetSchema> {
        vec![network_schema()]
    }

    /// This makes `explain` agree with the proxy, for each `url` that is written out.
    fn amend(
        &mut self,
        tables: &Document<'_>,
        targets: &mut [TargetSchema],
        _: &mut Extensions,
        _: &mut Diagnostics,
    ) {
        let apis = tables.peek(APIS).and_then(|it| it.into_named().ok()).unwrap_or_default();
        let hosts = apis.iter().filter_map(|(_, api)| {
            Some(Api::read_url(&api.get("url")?.decode().ok()?).ok()?.1.to_string())
        });
        if let Some(target) =
            targets.iter_mut().find(|it| it.name == NETWORK && tables.has(NETWORK))
        {
            target.ceiling = Some(Arc::new(NeverTunnelled(hosts.collect())));
        }
    }

    fn build(
        &mut self,
        table: Option<Table<'_>>,
        host: &mut Host<'_>,
    ) -> Result<Vec<Arc<dyn Target>>, Diagnostic> {
        let (egress, apis) = (
            Egress::of(host)?,
            host.handles.remove().map(|Apis(all)| std::mem::take(&mut *lock(&all))),
        );
        let (settings, apis) = (table.map(Settings::read).transpose()?, apis.unwrap_or_default());
        if settings.is_none() && apis.is_empty() {
            return Ok(Vec::new());
        }
        let opened = apis.iter().filter(|api| settings.is_some() && api.remote.is_secure);
        let authority =
            Authority::for_hosts(&Vec::from_iter(opened.map(|api| api.remote.host.host.as_str())));
        let authority = authority.map_err(|why| {
            Diagnostic::new(None, format!("cannot make the APIs' certificates: {why}"))
        })?;
        let (placeholders, untrusted_warning) = (Placeholders::default(), Once::new());
        let network = Arc::new(Network {
            settings,
            apis,
            authority,
            placeholders,
            egress,
            untrusted_warning,
        });
        host.handles.insert(Arc::clone(&network));
        Ok(vec![Arc::new(NetworkTarget(network))])
    }
}

impl Ceiling for NeverTunnelled {
    fn permits(&self, request: &Request<'_>, _: &Vars) -> bool {
        request.text(HOST).is_none_or(|host| self.0.iter().all(|own| own != host))
    }

    fn objection(&self) -> &'static str {
        "This is an API's host, which is never tunnelled. Ask about that API, with a request."
    }
}
