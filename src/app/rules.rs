//! The first half of a load: reading the policy against what the modules declare. It opens no key,
//! secret or lock.

use std::{path::Path, sync::Arc};

use http::Extensions;

use super::{
    agent_settings::Agent, approvals::ApprovalSettings, modules, state_folder::StateFolder,
};
use crate::engine::Authority;
use crate::policy::{
    Catalog, Decision, Diagnostic, Diagnostics, Document, Policy, PolicyTest, Source, TargetSchema,
    Upstream,
};
use crate::server::Module;
use crate::vault::{BUZZ, Identity};

pub struct Rules<'s> {
    pub policy: Policy,
    pub catalog: Catalog,
    pub agent: Agent,
    pub identity: Option<Identity>,
    pub state: StateFolder,
    /// The tables that are not the core's.
    pub tables: Document<'s>,
    pub modules: Vec<Box<dyn Module>>,
    /// What modules have left for one another so far.
    pub handles: Extensions,
}

impl<'s> Rules<'s> {
    /// A target in `running` keeps its ceiling, since a reload does not restart it.
    pub fn read(
        mut document: Document<'s>,
        running: &[Arc<TargetSchema>],
        learns: bool,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let mut modules = modules::all();
        let (mut handles, mut schemas) = (Extensions::new(), Vec::<TargetSchema>::new());
        let names: Vec<_> = modules
            .iter()
            .map(|it| it.table())
            .chain([
                Identity::TABLE,
                Agent::TABLE,
                Upstream::TABLE,
                ApprovalSettings::TABLE,
                StateFolder::KEY,
            ])
            .collect();
        let tables = document.split_off(&names);
        for module in &modules {
            let Some(table) = tables.peek(module.table()) else { continue };
            for schema in module.targets(&table) {
                if schemas.iter().any(|other| other.name == schema.name) {
                    let message =
                        format!("there are two targets named `{}`; rename one", schema.name);
                    diagnostics.push(table.error(message));
                }
                schemas.push(schema);
            }
        }
        for module in &mut modules {
            module.amend(&tables, &mut schemas, &mut handles, diagnostics);
        }
        let in_force = |new: TargetSchema| {
            running.iter().find(|old| old.name == new.name).cloned().unwrap_or(new.into())
        };
        let targets = schemas.into_iter().map(in_force).collect();
        let selectors = modules.iter().flat_map(|module| module.selectors()).collect();
        let catalog = Catalog { targets, tables: names, selectors, learns };
        let policy = Policy::read(document, &catalog, diagnostics);
        let agent = tables.peek(Agent::TABLE).and_then(|it| diagnostics.ok(it.decode()));
        let agent = agent.unwrap_or_default();
        let identity =
            tables.peek(Identity::TABLE).and_then(|it| diagnostics.ok(Identity::read(it)));
        let state = diagnostics.ok(StateFolder::of(&tables)).unwrap_or_default();
        Self { policy, catalog, agent, identity, state, tables, modules, handles }
    }

    /// Runs the policy's tests, and checks its sessions.
    pub fn check(&self, diagnostics: &mut Diagnostics) {
        // A rule with an error is missing from its role, and the tests would fail for that.
        if !diagnostics.has_errors() {
            diagnostics.extend(self.policy.tests.iter().filter_map(failure_of));
        }
        let shared = self.policy.session_files().map(|path| path.get_ref().as_path());
        diagnostics.ok(self.state.check_excludes(shared.chain([self.tables.source().path()])));
        let key_files = self.policy.sessions.iter().flat_map(|it| &it.stand_in_key_file);
        for path in key_files.filter(|_| !self.tables.has(BUZZ)) {
            let error = Diagnostic::at(path, "a stand-in key needs a relay");
            diagnostics.push(error.help("add a [buzz] table"));
        }
    }
}

fn failure_of(test: &PolicyTest) -> Option<Diagnostic> {
    let authority = Authority { role: Arc::clone(&test.role), vars: &test.vars };
    let outcome = authority.explain(&test.request);
    // A test is about the rules, which would deny what only `--learn` lets through.
    let is_learned = authority
        .evaluate(&test.request)
        .is_ok_and(|it| it.rules.first().is_some_and(|rule| rule.is_learned));
    (outcome.decision != test.expect && !(is_learned && test.expect == Decision::Deny))
        .then_some(())?;
    let name = test.name.as_ref().map_or("this test".into(), |name| format!("the test `{name}`"));
    let why = match &outcome.rule {
        Some(rule) => format!("the rule `{rule}` says {}", outcome.decision.as_str()),
        None if outcome.decision == Decision::Allow => "it is allowed in some channels".into(),
        None => "no rule allows it".into(),
    };
    let message = format!("{name} failed: it expects {}, but {why}", test.expect.as_str());
    let failure = Diagnostic::new(Some(test.span.clone()), message);
    let help = outcome.near_misses.join(" ");
    Some(if outcome.near_misses.is_empty() { failure } else { failure.help(help) })
}

/// An error is a finished report, ready to print.
pub fn load_rules(path: &Path) -> Result<(Policy, Catalog), String> {
    let (source, mut diagnostics) = (Source::read(path)?, Diagnostics::default());
    let Rules { policy, catalog, .. } =
        Rules::read(Document::parse(&source)?, &[], false, &mut diagnostics);
    if diagnostics.has_errors() { Err(source.render(&diagnostics)) } else { Ok((policy, catalog)) }
}
