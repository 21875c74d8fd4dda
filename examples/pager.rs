//! Keystile with one more module, from outside `src/`: an agent pages a team, and never sees the
//! pager's key. The pager is a mock, which appends each page to a file.
//!
//! docs/architecture.md walks through this file, and tests/suite/plugin.rs runs it.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use axum::extract::State;
use axum::routing::post;
use futures_util::future::BoxFuture;
use keystile::domain::{Code, Refusal};
use keystile::engine::{Action, Caller, Permit, Verifier};
use keystile::policy::{
    Diagnostic, MatchKind, Names, Operation, Request, SecretSource, Selector, Table, TargetSchema,
};
use keystile::protocol::JsonBuf;
use keystile::server::{
    AppState, Examination, Finding, Host, Module, RequestContext, Route, Target,
};
use prometheus::IntCounter;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use secrecy::zeroize::Zeroizing;
use serde::Deserialize;
use serde_json::{Value, json};
use toml::Spanned;

const PAGER: &str = "pager";

fn main() -> ExitCode {
    keystile::app::add_modules(|| vec![Box::new(PagerModule)]);
    keystile::cli::main()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PagerTable {
    #[schemars(with = "SecretSource")]
    key: Spanned<SecretSource>,
    spool: PathBuf,
}

static SELECTORS: [Selector; 1] = [Selector {
    key: "teams",
    attribute: "team",
    kind: MatchKind::Patterns(&Names),
    required: true,
    example: r#"["ops"]"#,
    misplaced: "",
}];

struct PagerModule;

impl Module for PagerModule {
    fn table(&self) -> &'static str {
        PAGER
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<PagerTable>()
    }

    fn selectors(&self) -> &'static [Selector] {
        &SELECTORS
    }

    fn targets(&self, _: &Table<'_>) -> Vec<TargetSchema> {
        let page = Operation { name: "page", attributes: &["team"] };
        vec![TargetSchema::new(PAGER, vec![page], &SELECTORS)]
    }

    fn build(
        &mut self,
        table: Option<Table<'_>>,
        host: &mut Host<'_>,
    ) -> Result<Vec<Arc<dyn Target>>, Diagnostic> {
        let pages = host.metrics.counter("pages_total", "Pages that were sent.")?;
        let Some(table) = table else { return Ok(Vec::new()) };
        let PagerTable { key, spool } = table.decode()?;
        let key =
            host.secret(&key)?.ok_or_else(|| Diagnostic::at(&key, "the key is not optional"))?;
        let spool = host.tables.source().resolve(&spool);
        Ok(vec![Arc::new(Pager { key, spool, verifier: host.verifier, pages })])
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    team: String,
    text: String,
}

impl Action for Page {
    fn request(&self) -> Request<'_> {
        Request::new(PAGER, "page").with("team", self.team.as_str())
    }
}

struct Pager {
    key: Zeroizing<String>,
    spool: PathBuf,
    verifier: Verifier,
    pages: IntCounter,
}

impl Pager {
    async fn handle(&self, context: RequestContext, input: JsonBuf) -> Result<Value, Refusal> {
        let malformed = |_| Refusal::invalid("Send `team` and `text`.");
        let page: Page = serde_json::from_str(input.json().text()).map_err(malformed)?;
        let shown = |Page { team, text }: &Page| json!({ "team": team, "text": text }).into();
        self.send(&context.authorize_or_ask(page, shown).await?)
    }

    /// Like a careless service, the mock quotes the whole request in its answer.
    fn send(&self, permit: &Permit<Page>) -> Result<Value, Refusal> {
        let Page { team, text } = self.verifier.check(permit, keystile::os::now())?;
        let request = json!({ "team": team, "text": text, "key": *self.key });
        let spool = OpenOptions::new().append(true).open(&self.spool);
        let failed =
            |_| Refusal::new(Code::UpstreamFailed, format!("The pager refused {request}."));
        spool.and_then(|mut spool| writeln!(spool, "{request}")).map_err(failed)?;
        self.pages.inc();
        Ok(json!({ "accepted": request }))
    }
}

impl Target for Pager {
    fn routes(self: Arc<Self>) -> Vec<Route> {
        let page = async move |State(state): State<Arc<AppState>>, caller: Caller, body| {
            state
                .serve_json(caller, PAGER, body, |context, input| self.handle(context, input))
                .await
        };
        vec![("/v1/page", post(page))]
    }

    fn diagnose<'a>(&'a self, _: &'a Examination<'_>) -> BoxFuture<'a, Vec<Finding>> {
        let finding = match self.spool.is_file() {
            true => Finding::ok(PAGER, "its spool exists"),
            false => Finding::fail(PAGER, "its spool is missing", "create the file"),
        };
        Box::pin(async { vec![finding] })
    }
}
