//! `[network]` as a module. It also serves `/api/`, which works without that table.

use std::sync::{Arc, Once};

use http::Extensions;
use schemars::{Schema, SchemaGenerator};

use super::api::{Api, Placeholders};
use super::apis::{APIS, CurrentApis};
use super::authority::Authority;
use super::egress::Egress;
use super::rules::{HOST, HOST_SELECTORS, NETWORK, network_schema};
use super::{settings::Settings, state::Network, suggestions, target::NetworkTarget};
use crate::policy::{
    Ceiling, Diagnostic, Diagnostics, Document, Observation, Request, Selector, Suggestion, Table,
    TargetSchema, Vars,
};
use crate::server::{Host, Module, Target};

pub struct NetworkModule;

/// The hosts of the APIs, as rules see them.
#[derive(Debug)]
struct NeverTunnelled(Vec<String>);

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
        let (egress, current) = (Egress::of(host)?, host.take::<CurrentApis>()?);
        let (settings, apis) = (table.map(Settings::read).transpose()?, current.get());
        let is_wanted = settings.is_some() || !apis.is_empty();
        let opened = apis.iter().filter(|api| settings.is_some() && api.remote.is_secure);
        let authority =
            Authority::for_hosts(&Vec::from_iter(opened.map(|api| api.remote.host.host.as_str())));
        let authority = authority.map_err(|why| {
            Diagnostic::new(None, format!("cannot make the APIs' certificates: {why}"))
        })?;
        let (placeholders, untrusted_warning) = (Placeholders::default(), Once::new());
        let network = Arc::new(Network {
            settings,
            apis: current,
            first_hosts: apis.iter().map(|api| api.remote.host.clone()).collect(),
            authority,
            placeholders,
            egress,
            untrusted_warning,
        });
        if is_wanted {
            host.handles.insert(Arc::clone(&network));
        }
        // A reload may add the first API, so its route is always there.
        Ok(vec![Arc::new(NetworkTarget(network))])
    }

    fn suggest(&self, seen: &[Observation]) -> Vec<Suggestion> {
        suggestions::for_hosts(seen)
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
