//! `[buzz]` as a module: the tools over MCP, and the same tools in Nostr's syntax.

use std::sync::Arc;

use axum::extract::Request;
use futures_util::future::{BoxFuture, OptionFuture};
use schemars::{Schema, SchemaGenerator};
use tokio_util::sync::CancellationToken;

use super::endpoint::{self, NostrEndpoint};
use super::idempotency::IdempotencyCache;
use super::questions::{AskInChat, Asker};
use super::rules::SELECTORS;
use super::state::Custody;
use super::{doctor, files, files::store::Files, git, tools};
use crate::domain::ChannelId;
use crate::domain::git::{GIT, REF, REPO};
use crate::engine::SystemPermits;
use crate::journal::Journal;
use crate::modules::network::GitProxy;
use crate::policy::{Diagnostic, FileUse, Operation, Selector, Table, TargetSchema};
use crate::relay::{Lookup, RelaySettings};
use crate::server::mcp::{McpBackend, Tool, ToolServer};
use crate::server::{AppState, ErrorFormat, Examination, Finding, Host, Module, Route, Target};
use crate::vault::{BUZZ, CHANNEL, SLUG};

pub struct CustodyModule;

struct Buzz {
    custody: Arc<Custody>,
    endpoint: Arc<NostrEndpoint>,
    git: Arc<GitProxy>,
    lookups: SystemPermits<Lookup>,
    asker: Option<Asker>,
}

fn target_schema() -> TargetSchema {
    let having = |attributes| move |tool: Tool| Operation { name: tool.name, attributes };
    let by_channel = tools::by_channel().into_iter().map(having(&[CHANNEL]));
    let by_slug = tools::by_slug().into_iter().map(having(&[SLUG]));
    let operations = by_channel.chain(by_slug).chain([tools::message_owner()].map(having(&[])));
    let keyed = Some(Operation { name: GIT, attributes: &[GIT, REPO, REF, CHANNEL] });
    TargetSchema { keyed, ..TargetSchema::new(BUZZ, operations.collect(), &SELECTORS) }
}

impl Module for CustodyModule {
    fn table(&self) -> &'static str {
        BUZZ
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<RelaySettings>()
    }

    fn selectors(&self) -> &'static [Selector] {
        &SELECTORS
    }

    fn file_use(&self, keys: &[&str]) -> FileUse {
        match keys {
            ["ca"] => FileUse::Path,
            ["headers"] => FileUse::None,
            ["headers", _] => FileUse::Secret,
            _ => FileUse::Setting,
        }
    }

    fn targets(&self, _: &Table<'_>) -> Vec<TargetSchema> {
        vec![target_schema()]
    }

    /// `app` reads the table, since activity and the vault need the relay too.
    fn build(
        &mut self,
        table: Option<Table<'_>>,
        host: &mut Host<'_>,
    ) -> Result<Vec<Arc<dyn Target>>, Diagnostic> {
        let published =
            host.metrics.counter("events_published_total", "Events the relay accepted.")?;
        // Activity takes the handle, since its doctor needs it too.
        let lookups = host.take::<SystemPermits<Lookup>>()?;
        host.handles.insert(lookups.clone());
        let in_chat = host.take::<AskInChat>().ok();
        let headers = table.and_then(|it| it.get("headers")?.into_named().ok()).unwrap_or_default();
        for source in headers.into_iter().filter_map(|(_, value)| value.decode().ok()) {
            host.secret(&source)?;
        }
        let Some((vault, relay)) = host.vault.clone().zip(host.relay.clone()) else {
            return Ok(Vec::new());
        };
        let (schema, tools) = (
            target_schema(),
            [tools::by_channel(), tools::by_slug(), vec![tools::message_owner()]].concat(),
        );
        let journal = host.handles.get::<Journal>().cloned().unwrap_or_default();
        let idempotency = IdempotencyCache::new(journal);
        let (key, draining) = (vault.public_key(), CancellationToken::new());
        let (files, channel_types) = (Files::new(host)?, Default::default());
        let state = Custody {
            vault,
            key,
            relay,
            schema,
            tools,
            published,
            idempotency,
            channel_types,
            files,
            canvas_turns: std::array::from_fn(|_| Default::default()),
            unbound: ChannelId::generate().map_err(|why| Diagnostic::new(None, why.to_string()))?,
            draining,
        };
        let custody = Arc::new(state);
        host.handles.insert(Arc::clone(&custody));
        let endpoint = NostrEndpoint::new(Arc::clone(&custody), &host.limits).into();
        let git = git::proxy(&custody, host)?.into();
        let ask = |handles| {
            let unowned = Diagnostic::new(None, "approvals in Buzz need an owner")
                .help("set `identity.auth_tag` or `identity.owner`");
            let owner = custody.vault.owner().ok_or(unowned)?;
            Ok::<_, Diagnostic>(Asker {
                custody: Arc::clone(&custody),
                handles,
                lookups: lookups.clone(),
                owner,
            })
        };
        let asker = in_chat.map(ask).transpose()?;
        Ok(vec![Arc::new(Buzz { custody, endpoint, git, lookups, asker })])
    }
}

impl Target for Buzz {
    fn mcp(self: Arc<Self>) -> Option<Arc<dyn McpBackend>> {
        Some(Arc::new(ToolServer(Arc::clone(&self.custody) as _)))
    }

    fn routes(self: Arc<Self>) -> Vec<Route> {
        let git = Arc::clone(&self.git).route(git::ROUTE);
        endpoint::routes(&self.endpoint)
            .into_iter()
            .chain(files::routes(&self.custody))
            .chain([git])
            .collect()
    }

    fn error_format(&self, state: &AppState, request: &Request) -> Option<ErrorFormat> {
        endpoint::error_format(state, request)
    }

    fn run(self: Arc<Self>, stop: CancellationToken) -> BoxFuture<'static, ()> {
        // The future may first be polled after a call has come in.
        self.custody.idempotency.restore();
        Box::pin(async move {
            if let Some(asker) = &self.asker {
                stop.run_until_cancelled(asker.run()).await;
            }
        })
    }

    fn diagnose<'a>(&'a self, examination: &'a Examination<'_>) -> BoxFuture<'a, Vec<Finding>> {
        Box::pin(async {
            let mut findings = doctor::examine(&self.custody, &self.lookups, examination).await;
            findings.extend(OptionFuture::from(self.asker.as_ref().map(Asker::diagnose)).await);
            findings
        })
    }

    fn drain(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { self.custody.draining.cancel() })
    }
}
