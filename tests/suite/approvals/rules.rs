//! `ask` in `check`, `explain` and `[[tests]]`.

use crate::support::{GENERAL, World, finish};

const TABLES: &str =
    "[activity]\n[apis.hub]\nurl = 'https://hub.example'\n[servers.s]\ncommand = ['true']
[[roles.assistant.allow]]\ntarget = 'activity'\nchannels = ['*']
[[roles.assistant.allow]]\ntarget = 's'\ntools = ['read', 'write', 'wipe']\nother_args = 'any'
[[roles.assistant.deny]]\ntarget = 's'\ntools = ['wipe']
[[roles.assistant.allow]]\ntarget = 'hub'\nrepos = ['*']\ngit = ['fetch', 'push']\n";

fn ask(target: &str, keys: &str) -> String {
    format!("[[roles.assistant.ask]]\ntarget = '{target}'\n{keys}\n")
}

#[tokio::test]
async fn explain_says_ask_only_of_what_is_allowed() {
    let world = World::new().await;
    let test =
        "[[tests]]\ntarget = 's'\ntool = 'write'\nargs = { path = '/etc/a' }\nexpect = 'ask'";
    world.append_to_policy(
        &[TABLES, &ask("s", "args = { path = { under = '/etc' } }"), &ask("hub", ""), test]
            .concat(),
    );
    finish(&mut world.keystile(&["check"])).await.success();
    for (question, status) in [
        (r#"s --tool write --args {"path":"/etc/a"}"#, 3),
        (r#"s --tool write --args {"path":"/srv/../ETC/a"}"#, 3),
        (r#"s --tool write --args {"path":"/srv/a"}"#, 0),
        (r#"s --tool wipe --args {"path":"/etc/a"}"#, 1),
        (r#"s --tool other --args {"path":"/etc/a"}"#, 1),
        ("hub --git push --repo a/b --ref refs/heads/main", 3),
        ("hub --git fetch --repo a/b", 0),
    ] {
        let ended = finish(world.keystile(&["explain"]).args(question.split(' '))).await;
        assert_eq!(
            (ended.code, ended.stdout.starts_with("ask: by the rule `ask#")),
            (Some(status), status == 3),
            "{question}"
        );
    }
}

#[tokio::test]
async fn an_ask_that_can_never_fire_is_an_error() {
    for (text, saying) in [
        (ask("s", "tools = ['wirte']"), "no `allow`"),
        (ask("s", "prompts = ['*']"), "no `allow`"),
        (ask("s", "tools = ['wipe']"), "a `deny`"),
        (
            ask("buzz", &format!("tools = ['delete_message']\nchannels = ['{GENERAL}']")),
            "no `allow`",
        ),
        (ask("hub", "git = ['fetch']"), "several requests"),
        (ask("activity", ""), "can never fire"),
        (ask("s", "rate = '1/h'"), "an `ask` has no rate"),
        ("[approvals]\nvia = []".into(), "nobody could answer"),
        ("[approvals]\nvia = ['mail']".into(), "cli"),
    ] {
        let world = World::new().await;
        world.append_to_policy(&format!("{TABLES}{text}"));
        finish(&mut world.keystile(&["check"])).await.assert_failed(2, saying);
    }
}
