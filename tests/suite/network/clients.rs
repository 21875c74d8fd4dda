//! Everyday programs under `init agent`'s policy.

use super::GITHUB_TOKEN;
use super::machine::{ANTHROPIC_KEY, Machine, OPENAI_KEY, SCRIPTS, TOKENS};
use crate::support::finish;

const NPM_TOKEN: &str = "npm_Kd8Vs2Qy5Hb1Mw7Zc4Rn9Tf3Lx6Gj0Pa";

async fn all_work(script: &str) {
    let machine = Machine::new().await;
    machine.mock.add_repository("acme/web");
    finish(
        machine
            .world
            .command("bash", &[&format!("{SCRIPTS}/publish.sh")])
            .current_dir(&machine.mock.folder),
    )
    .await
    .success();
    machine.append_to_policy(
        "[apis.npm]\nurl = 'https://npm.corp.test'\nbearer = { env = 'PRIVATE_NPM_TOKEN' }
        [[roles.dev.allow]]\ntarget = 'npm'\nrequests = ['GET /@acme%2F*', 'GET /*.tgz']",
    );
    let mut shell = machine.shell(&format!("$K run -- {script} bash $SCRIPTS/clients.sh new"));
    let cargo = std::path::Path::new(env!("CARGO"));
    shell
        .env("PRIVATE_NPM_TOKEN", NPM_TOKEN)
        .env("CARGO", cargo)
        .env("RUSTC", cargo.with_file_name("rustc"));
    let ended = finish(&mut shell).await;
    let shown = ended.stderr.clone() + &ended.success();
    assert!(
        shown.contains("GH_TOKEN=keystile-placeholder-") && shown.contains(r#""fenced":true"#),
        "{shown}"
    );
    assert!(TOKENS.iter().map(|it| it.1).chain([NPM_TOKEN]).all(|token| !shown.contains(token)));

    assert_eq!(machine.mock.refs_of("acme/web"), "agent/new by git\nmain first");
    let seen = machine.mock.seen();
    for (host, header, expected) in [
        ("api.github.com", "authorization", format!("Bearer {GITHUB_TOKEN}")),
        ("api.anthropic.com", "x-api-key", ANTHROPIC_KEY.into()),
        ("api.openai.com", "authorization", format!("Bearer {OPENAI_KEY}")),
        ("npm.corp.test", "authorization", format!("Bearer {NPM_TOKEN}")),
        ("registry.npmjs.org", "authorization", String::new()),
        ("static.crates.io", "authorization", String::new()),
    ] {
        let mut own = seen.iter().filter(|it| it.header("host") == host).peekable();
        assert!(own.peek().is_some() && own.all(|it| it.header(header) == expected), "{host}");
    }
    assert!(seen.iter().all(|it| !format!("{it:?}").contains("keystile-placeholder")));
}

#[tokio::test]
#[ignore = "needs root, user namespaces, and the peers"]
async fn everyday_programs_work_and_none_has_a_real_token() {
    all_work("").await;
}

#[tokio::test]
#[ignore = "needs root, user namespaces, and the peers"]
async fn they_need_no_proxy_setting() {
    all_work("env -u{HTTP,HTTPS,ALL}_PROXY -u{http,https,all}_proxy").await;
}
