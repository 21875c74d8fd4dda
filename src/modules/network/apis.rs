//! `[apis]` as a module, and the APIs that are in force.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use schemars::{Schema, SchemaGenerator};
use tokio::time::timeout;
use toml::Spanned;

use super::api::{Api, Spec};
use super::rules::{API_SELECTORS, REQUEST, api_schema, check_git_rules};
use super::suggestions;
use crate::domain::lock;
use crate::policy::{
    Diagnostic, Diagnostics, Effect, FileUse, Observation, Roles, Selector, Suggestion, Table,
    TargetSchema,
};
use crate::server::{Examination, Finding, Host, Module, Rebuilt, Target};

pub const APIS: &str = "apis";

const DOCTOR_TIMEOUT: Duration = Duration::from_secs(10);

/// It is built before `[network]`, and leaves that a [`CurrentApis`].
pub struct ApisModule;

type Apis = Arc<[Arc<Api>]>;

#[derive(Clone, Default)]
pub struct CurrentApis(Arc<Mutex<Apis>>);

impl CurrentApis {
    pub fn get(&self) -> Apis {
        Arc::clone(&lock(&self.0))
    }
}

/// The APIs of one version of the policy.
struct ApisTarget {
    apis: Apis,
    current: CurrentApis,
}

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
        let current = CurrentApis::default();
        host.handles.insert(current.clone());
        let target = read_all(table, current, host)?;
        target.activate();
        Ok(vec![target])
    }

    fn rebuild(
        &mut self,
        table: Option<Table<'_>>,
        host: &mut Host<'_>,
    ) -> Result<Option<Rebuilt>, Diagnostic> {
        let old: Arc<ApisTarget> = host.take()?;
        Ok(Some(Rebuilt {
            added: vec![read_all(table, old.current.clone(), host)?],
            removed: vec![old],
            waits: false,
        }))
    }

    fn suggest(&self, seen: &[Observation]) -> Vec<Suggestion> {
        suggestions::for_api(seen)
    }
}

fn read_all(
    table: Option<Table<'_>>,
    current: CurrentApis,
    host: &mut Host<'_>,
) -> Result<Arc<ApisTarget>, Diagnostic> {
    let (mut apis, earlier) = (Vec::<Arc<Api>>::new(), current.get());
    for (name, table) in table.map(Table::into_named).transpose()?.unwrap_or_default() {
        let clash =
            Diagnostic::at(&name, "another API has this host and port with the other scheme");
        let unchanged = earlier
            .iter()
            .find(|it| it.name == *name.get_ref() && it.fingerprint == Some(table.fingerprint()));
        let api = match (Api::read(name, table, host), unchanged) {
            // A missing file must not hold up a change to the rules.
            (Err(why), Some(old)) => {
                host.diagnostics.push(why.warning());
                Ok(Arc::clone(old))
            }
            (read, _) => read.map(Arc::new),
        };
        let api = api.and_then(|new| {
            let clashes = |old: &Arc<Api>| {
                old.remote.host == new.remote.host && old.remote.is_secure != new.remote.is_secure
            };
            if apis.iter().any(clashes) { Err(clash) } else { Ok(new) }
        });
        apis.extend(host.diagnostics.ok(api));
    }
    let target = Arc::new(ApisTarget { apis: apis.into(), current });
    host.handles.insert(Arc::clone(&target));
    Ok(target)
}

impl Target for ApisTarget {
    fn activate(&self) {
        *lock(&self.current.0) = Arc::clone(&self.apis);
    }

    fn check_rules(&self, roles: &Roles, diagnostics: &mut Diagnostics) {
        for role in roles.iter() {
            for api in &*self.apis {
                let allows = role.rules_for(&api.name).filter(|rule| rule.effect == Effect::Allow);
                let entries =
                    allows.flat_map(|rule| rule.patterns(REQUEST)).map(|(entry, _)| entry);
                let never = |entry: &Spanned<String>| {
                    let help =
                        format!("a path begins with the URL's own, which is {}", api.remote.prefix);
                    Diagnostic::never_matches(entry.span(), "it is outside the API's `url`")
                        .help(help)
                };
                diagnostics.extend(
                    entries.filter(|it| is_outside(it.get_ref(), &api.remote.prefix)).map(never),
                );
            }
            check_git_rules(role, diagnostics);
        }
    }

    fn diagnose<'a>(&'a self, _: &'a Examination<'_>) -> BoxFuture<'a, Vec<Finding>> {
        Box::pin(join_all(Vec::from_iter(self.apis.iter().map(|api| examine(api)))))
    }
}

fn is_outside(entry: &str, prefix: &str) -> bool {
    let fixed = entry
        .split_whitespace()
        .nth(1)
        .and_then(|path| path.split(['*', '{', '%']).next())
        .unwrap_or_default();
    !fixed.starts_with(prefix) && !prefix.starts_with(fixed)
}

/// Connects, and sends no request.
async fn examine(api: &Api) -> Finding {
    let name = &api.name;
    if api.lacks_credential {
        return Finding::warn(
            "api",
            format!("{name} has no credential"),
            "set its variable or file, or take it out of the policy",
        );
    }
    let connecting =
        async { timeout(DOCTOR_TIMEOUT, api.remote.connector.clone().connect()).await? };
    match connecting.await {
        Ok(_) => Finding::ok("api", format!("{name} can be reached; its credential was not tried")),
        Err(error) => Finding::fail(
            "api",
            format!("cannot reach {name}: {error}"),
            "check its `url` and `ca`, and `upstream.proxy`",
        ),
    }
}
