//! Rules and tests are parsed one at a time, and a policy that would take too much memory is refused.

use crate::support::{Ended, World, finish_slow};

const START: &str = "version = 1\nservers.s.command = ['unused']\n";
/// The limit, less room for a test.
const SIZE: usize = (4 << 20) - 400;

async fn check(policy: &str) -> Ended {
    let world = World::new().await;
    world.write("keystile.toml", format!("{START}{policy}"));
    finish_slow(&mut world.keystile(&["check"])).await
}

fn repeated(part: impl Fn(usize) -> String) -> String {
    let mut size = 0;
    let fits = |part: &String| {
        size += part.len();
        size <= SIZE
    };
    (0..).map(part).take_while(fits).collect()
}

fn test(tool: &str, path: &str, expect: &str) -> String {
    format!("[[tests]]\ntarget = 's'\ntool = '{tool}'\nargs.path = '{path}'\nexpect = '{expect}'\n")
}

#[tokio::test]
async fn four_mebibytes_of_rules_load() {
    let rules = repeated(|n| {
        format!(
            "[[roles.r.allow]]\ntarget = 's'\ntools = ['tool_{n}']\nargs.path.under = '/srv/{n}'\n"
        )
    });
    let tests = test("tool_45000", "/srv/45000/a", "allow") + &test("tool_45000", "/srv/1", "deny");
    assert!(check(&(rules + &tests)).await.success().contains(" 2 test(s) passed"));
}

#[tokio::test]
async fn many_regexes_with_large_counts_load_and_match() {
    let rule = |n| {
        format!(
            "[[roles.r.allow]]\ntarget = 's'\ntools = ['t{n}']\nargs.path.regex = '/.{{0,4096}}'\n"
        )
    };
    let tests = test("t99", "/a", "allow") + &test("t99", "a", "deny");
    let policy = (0..100).map(rule).collect::<String>() + &tests;
    assert!(check(&policy).await.success().contains(" 2 test(s) passed"));
}

#[tokio::test]
async fn a_shape_that_would_take_too_much_memory_is_refused() {
    let rule = "[[roles.r.allow]]\ntarget = 's'\n";
    for policy in [
        repeated(|n| format!("[t{n}.a.b.c]\n")),
        format!("a = [{}]", "{a=1},".repeat(SIZE / 6)),
        format!("{rule}tools = [{}]", repeated(|n| format!("'{n}',"))),
        format!("{rule}tools = ['t']\nargs.a.glob = '{}'", "?a".repeat(SIZE / 2)),
    ] {
        check(&policy).await.assert_failed(2, "the policy would take too much memory to load");
    }
    let regex = format!("{rule}tools = ['t']\nargs.a.regex = '(a{{9999}}){{9999}}'");
    check(&regex).await.assert_failed(2, "it needs too much memory");
}

#[tokio::test]
async fn a_rule_means_the_same_in_any_layout() {
    let allow = "[[roles.r.allow]]\ntarget = 's'\ntools = ['t']\n";
    let tests =
        test("t", "/a/b", "deny") + &test("t", "/a/c", "allow") + &test("t", "/c/b", "allow");
    for deny in [
        "[[roles.r.deny]]\ntarget = 's'\nargs.path = { under = '/a', glob = '**/b' }\n",
        "  [[ \"r\\u006fles\" . 'r'.deny ]] # [\r\ntarget = 's'\r\n[roles.r.deny.args.path]\r\nunder = '/a'\r\nglob = '**/b'\r\n",
        "[[roles.r.deny]]\ntarget = 's'\n[log]\n[roles.r.deny.args.path]\nunder = '/a'\nglob = '**/b'\n",
        "[roles.r]\ndeny = [ # {\n{ target = 's', name = '}é', args.path = { under = '/a', glob = '**/b' } },\n]\n",
        "[[roles.r.deny]]\ntarget = 's'\nargs.path.one_of = [\n['x'],\n'''\n[[roles.r.deny]]\n''',\n'/a/b',\n]\n",
    ] {
        let checked = check(&format!("{deny}{allow}{tests}")).await;
        assert!(checked.success().contains(" 3 test(s) passed"), "{deny}");
    }
}

#[tokio::test]
async fn a_mistake_in_a_later_rule_is_shown_at_its_line() {
    let rule = "[[roles.r.allow]]\ntarget = 's'\ntools = ['é']\n";
    for (mistake, said) in [
        ("target = 's'", "duplicate key"),
        ("rate = 5 5", "error"),
        ("rate = ]", "error"),
        ("args.a.undr = '/a'", "did you mean `under`?"),
        (r#"args.a.under = "C:\temp""#, "control character"),
    ] {
        let checked = check(&format!("{rule}{rule}{mistake}\n{rule}")).await;
        for expected in [said, "keystile.toml:9:", mistake] {
            checked.assert_failed(2, expected);
        }
    }
}

#[tokio::test]
async fn many_mistakes_are_counted() {
    check(&"[[roles.r.allow]]\n".repeat(1000)).await.assert_failed(2, "and 980 more");
}
