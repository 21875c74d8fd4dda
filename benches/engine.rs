//! The costs inside the process, each at two sizes. `cargo bench --bench engine`
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::borrow::Cow;
use std::hint::black_box;
use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use keystile::domain::Token;
use keystile::engine::{Authorizer, Engine, NewSession, Record, Sink, Unrecorded};
use keystile::modules::gateway::{ARGUMENTS, SELECTORS, TOOL, target_schema};
use keystile::os;
use keystile::policy::{Attribute, Catalog, Diagnostics, Document, Policy, Request, Source};
use keystile::protocol::{Message, parse_strict};

const RULES_PER_TOOL: usize = 10;

struct NoRecord;

impl Sink for NoRecord {
    fn decided(&self, _: &Record<'_>) -> Result<(), Unrecorded> {
        Ok(())
    }

    fn ended(&self, _: &Record<'_>) {}
}

fn policy_text(rules: usize) -> Source {
    let rule = |number| {
        let (tool, folder) = (number / RULES_PER_TOOL, number % RULES_PER_TOOL);
        format!(
            "[[roles.r.allow]]\nname = 'r{number}'\ntarget = 's'\ntools = ['tool_{tool}']\nargs.path.under = '/srv/{folder}'\n"
        )
    };
    Source::new(
        "/bench.toml".as_ref(),
        format!("version = 1\n{}", (0..rules).map(rule).collect::<String>()),
    )
}

fn load(source: &Source) -> Policy {
    let catalog = Catalog {
        targets: vec![target_schema("s").into()],
        selectors: SELECTORS.iter().collect(),
        ..Catalog::default()
    };
    let mut found = Diagnostics::default();
    let policy = Policy::read(Document::parse(source).unwrap(), &catalog, &mut found);
    assert!(!found.has_errors());
    policy
}

fn mint(policy: &Policy, sessions: usize) -> (Authorizer, Vec<Token>) {
    let engine = Engine::new(&policy.limits, policy.roles.clone(), Arc::new(NoRecord));
    let new = NewSession::new(Arc::clone(policy.roles.select(None).unwrap()), Default::default());
    let tokens = (0..sessions)
        .map(|_| engine.sessions().mint(new.clone(), os::now()).unwrap().token)
        .collect();
    (engine.authorizer(), tokens)
}

/// From the token to the permit. Each is for another session and tool than the last.
fn decision(bench: &mut Criterion) {
    let arguments = parse_strict(br#"{"path":"/srv/7/notes/today.md"}"#, 8).unwrap();
    for (rules, sessions) in [(10, 10), (1_000, 10_000)] {
        let (engine, tokens) = mint(&load(&policy_text(rules)), sessions);
        let tools: Vec<String> =
            (0..rules / RULES_PER_TOOL).map(|tool| format!("tool_{tool}")).collect();
        let (mut turns, now) = (tokens.iter().cycle().zip(tools.iter().cycle()), os::now());
        bench.bench_function(&format!("decision/{rules} rules, {sessions} sessions"), |bench| {
            bench.iter(|| {
                let (token, tool) = turns.next().unwrap();
                let caller = engine.authenticate(token, 0, now).unwrap();
                let arguments = Attribute::Arguments(Cow::Borrowed(&arguments));
                let call =
                    Request::new("s", TOOL).with(TOOL, tool.as_str()).with(ARGUMENTS, arguments);
                engine.authorize(&caller, call, now).unwrap()
            });
        });
    }
}

fn growth(bench: &mut Criterion) {
    let mut group = bench.benchmark_group("growth");
    group.sample_size(10);
    for size in [1_000, 10_000] {
        let (source, policy) = (policy_text(size), load(&policy_text(1)));
        group.bench_function(BenchmarkId::new("load rules", size), |bench| {
            bench.iter(|| load(&source))
        });
        group.bench_function(BenchmarkId::new("mint sessions", size), |bench| {
            bench.iter(|| mint(&policy, size))
        });
        let members: Vec<String> =
            (0..size).map(|number| format!(r#""key {number}":[{number},"text"]"#)).collect();
        let request = format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{{}}}}}"#,
            members.join(",")
        );
        group.bench_function(BenchmarkId::new("parse members", size), |bench| {
            bench.iter(|| assert!(Message::parse(black_box(request.as_bytes()), 64).is_ok()));
        });
    }
}

criterion_group!(benches, decision, growth);
criterion_main!(benches);
