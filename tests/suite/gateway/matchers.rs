//! Every matcher, as `[[tests]]` that the real binary runs.

use crate::support::{World, finish};

/// `allowed` and `denied` are TOML values for `key`, with " | " between them.
async fn check(rules: &str, key: &str, allowed: &str, denied: &str) {
    let rules = rules
        .replace("ALLOW", "[[roles.r.allow]]; target = 's'")
        .replace("DENY", "[[roles.r.deny]]; target = 's'");
    let mut policy = format!(
        "version = 1; servers.s.command = ['unused']; roles.r.vars = {{ v = 'segment', n = 'int', unset = 'uuid' }}; {rules}; "
    )
    .replace("; ", "\n");
    let cases = [(allowed, "allow"), (denied, "deny")].into_iter();
    let cases: Vec<_> = cases
        .flat_map(|(all, expect)| {
            all.split(" | ").filter(|one| !one.is_empty()).map(move |one| (one, expect))
        })
        .collect();
    for (value, expect) in &cases {
        let tool = if key.starts_with("args") { "tool = 't'\n" } else { "" };
        policy += &format!(
            "[[tests]]\nname = {value:?}\nvars = {{ v = 'mine', n = 7 }}\ntarget = 's'\n{tool}{key} = {value}\nexpect = '{expect}'\n"
        );
    }
    let world = World::new().await;
    world.write("keystile.toml", policy);
    let printed = finish(&mut world.keystile(&["check"])).await.success();
    assert!(printed.contains(&format!(" {} test(s) passed", cases.len())), "{printed}");
}

#[tokio::test]
async fn in_an_allow() {
    for (matcher, allowed, denied) in [
        ("'a*'", "'a*'", "'ab' | 'A*' | ['a*'] | 1"),
        ("'{{x}}'", "'{x}'", "'x'"),
        ("5", "5 | 5.0", "'5' | 5.5 | 6"),
        ("true", "true", "false | 'true' | 1"),
        ("['a', 1]", "['a', 1]", "['a'] | [1, 'a'] | 'a'"),
        ("'{v}'", "'mine'", "'theirs' | '{v}' | 'mine/'"),
        ("'{n}'", "7 | '7'", "8 | 7.5 | '07'"),
        ("'{unset}'", "", "'' | '{unset}' | '3f0c1a52-7b1e-4c55-9d0a-6e2f8b7c4d11'"),
        ("'{v}-{x:int}'", "'mine-12'", "'mine-' | 'mine-012' | 'mine-1x'"),
        ("'{x:segment}'", "'a.b' | '..a'", "'..' | '.' | 'a/b' | ''"),
        ("{ any = true }", "1 | 'a' | [] | {}", ""),
        ("{ one_of = ['a', '{v}', 3] }", "'a' | 'mine' | 3", "'b' | '3'"),
        (
            "{ min = 1, max = 9007199254740992 }",
            "1 | 1.5 | 9007199254740992",
            "0.99 | 9007199254740993 | '2'",
        ),
        ("{ max_len = 2 }", "'éé' | [1, 2] | ''", "'abc' | [1, 2, 3] | 1"),
        ("{ regex = 'a|b.' }", "'a' | 'bc'", r#"'ab' | 'xbc' | "a\n" | "b\n""#),
        (
            "{ glob = '/srv/{v}/*.m?' }",
            "'/srv/mine/a.md' | '/srv//x/../mine/./.md'",
            r"'/srv/mine/a/b.md' | '/srv/mine/a.MD' | '/srv/mine/a\b.md'",
        ),
        (
            "{ glob = '**/docs/**' }",
            "'docs' | '/a/docs/b/c'",
            "'/a/mydocs/b' | '/docs/../b' | '../docs/a'",
        ),
        (
            "{ glob = 'https://h/a/*' }",
            "'https://h/a/b'",
            "'https://evil/../h/a/b' | 'https://h/x?/../a/b' | 'https:/h/a/b'",
        ),
        (
            "{ under = '/srv/{v}/' }",
            "'/srv/mine' | '/srv//./mine/a/../b/' | '/srv/mine/50%'",
            "'/srv/mine2' | '/srv/mine/..' | 'srv/mine' | '~/../../srv/mine' | '/srv/mine/%2e%2e/a' | '/SRV/mine' | '//srv/mine'",
        ),
        (
            "{ glob = 'https://*.h/**' }",
            "'https://a.h/b?c'",
            "'https://evil#.h/b' | 'https://evil?.h/b' | 'https://evil%2f.h/b'",
        ),
        (
            "{ under = 'https://h' }",
            "'https://h?q=1' | 'https://h#a' | 'https://h/a?b=c@d'",
            r"'https://h@evil' | 'https://h.evil?q' | 'https://h\@evil' | 'https://h:1'",
        ),
        ("{ under = 'https://h/a' }", "'https://h/a?q=1'", "'https://h?/a' | 'https://h/ab?q'"),
        ("{ under = 's3://h/a' }", "'s3://h/a/b?c'", "'s3://h/a?b'"),
        (
            "{ glob = 'https://h*/a/**' }",
            "'https://h:1/a?q=b@c' | 'https://h.h/a/b'",
            "'https://h:1@evil/a' | 'https://h@evil/a/b'",
        ),
        (
            "{ glob = 'https://*.h/**' }",
            "'https://x@a.h/' | 'https://a.h?q'",
            "'https://evil:1.h/'",
        ),
        ("{ glob = 'https://*/a/**' }", "'https://h/a/b'", "'https:///a/b'"),
        ("{ glob = 'ssh://git@h*/**' }", "'ssh://git@h:22/a'", "'ssh://git@h@evil/a'"),
        ("{ glob = '*.md' }", "'a.md' | 'ab:c.md'", "'C:a.md'"),
        (
            r"{ under = '\\h\s' }",
            r"'\\h\s\a' | '//h/s'",
            r"'/h/s' | '\\h\x\..\s' | '\\h\s2' | '\\?\UNC\h\s'",
        ),
        ("'{x:segment}{y:segment}-{z:int}'", "'ab--1' | 'a-1-0'", "'a-1' | '.a-1' | 'ab-1x'"),
        ("{ glob = '/é/**/*.md' }", "'/é/C#/a b.md'", "'/é/id.key#.md'"),
        ("{ under = '/' }", "'/' | '/a'", "'a' | '' | '~'"),
        (
            r"{ under = 'C:\srv' }",
            r"'c:\srv\a' | 'C:/srv'",
            r"'C:\srv\..\a' | 'D:\srv' | 'C:\srv\.. \a' | '\srv'",
        ),
        (
            "{ max_len = 2, each = { under = '/a' } }",
            "[] | ['/a/b', '/a']",
            "['/a', '/b'] | ['/a', '/a', '/a'] | '/a' | [['/a']]",
        ),
    ] {
        check(&format!("ALLOW; tools = ['t']; args.a = {matcher}"), "args.a", allowed, denied)
            .await;
    }
}

#[tokio::test]
async fn in_a_deny() {
    for (matcher, allowed, denied) in [
        ("'x'", "'y' | ['y'] | []", "'x' | ['y', 'x'] | [['x']] | 1 | { a = 'y' }"),
        ("5", "6", "5 | 5.5 | '6'"),
        ("{ min = 100 }", "99.5", "100 | 'many'"),
        ("'{unset}'", "", "'anything'"),
        ("{ regex = '.*DROP.*' }", "'drop'", r#"'a DROP b' | "\nDROP""#),
        (
            "{ glob = '**/.env' }",
            "'/a/.envy' | 'a'",
            r"'.env' | '/a/.ENV' | '/a/.env/' | '/a/.env/b/..' | '/a/%2eenv' | '/a\.env' | '/a/.env.' | '../a'",
        ),
        ("{ glob = '*.pem' }", "'/a/pem'", "'a.pem' | '/a/b.PEM' | '/a.pem/b'"),
        ("{ glob = 'secrets/**' }", "'/a/mysecrets/b'", "'secrets/a' | '/a/secrets/b'"),
        ("true", "false", "true | [] | [false] | 'yes'"),
        ("{ glob = '/café' }", "'/cafe'", r#"'/CAFÉ' | "/cafe\u0301""#),
        (
            "{ under = '/etc' }",
            "'/etcetera' | ['/a']",
            "'/etc' | '/a/../ETC/b' | 'etc' | '~' | ['/a', '/etc/b']",
        ),
        (
            r"{ under = 'C:\etc' }",
            r"'D:\etc' | 'C:\a/../b' | '/a'",
            r"'/etc' | 'C:etc' | 'file:///c:/etc' | '//?/C:/etc' | '//h/C$/etc' | '//?/Volume{1}/a'",
        ),
        ("{ glob = 'file:///**' }", "'/a' | '/a b'", "'file:///a' | 'file:/a'"),
        ("{ under = 'https://bücher.example:443' }", "'/a'", "'https://xn--bcher-kva.example'"),
        ("{ one_of = [{ under = '/etc' }, 'x'] }", "'/a'", "'x' | 'relative'"),
        ("{ each = 'x' }", "['x', 'y']", "['x'] | 'y'"),
    ] {
        check(
            &format!("ALLOW; tools = ['t']; DENY; args.a = {matcher}"),
            "args.a",
            allowed,
            denied,
        )
        .await;
    }
}

#[tokio::test]
async fn which_arguments_may_be_sent() {
    for (rules, allowed, denied) in [
        ("", "{} | { a = 1 }", ""),
        ("args = {}", "{}", "{ a = 1 }"),
        (
            "args.a = 1; optional_args.b = 2",
            "{ a = 1 } | { a = 1, b = 2 }",
            "{} | { b = 2 } | { a = 1, b = 3 } | { a = 1, c = 1 }",
        ),
        ("optional_args.b = 2; other_args = 'any'", "{} | { c = 1 }", "{ b = 3 } | { B = 3 }"),
        (
            "DENY; args = { a = 1, b = 2 }",
            "{} | { a = 1 } | { a = 1, b = 3 }",
            "{ a = 1, b = 2 } | { a = 1, B = 3 }",
        ),
        (
            "DENY; args.'*' = { glob = '**/.env' }",
            "{ a = '100%2525252541' }",
            r#"{ a = 'file:///.env?/x' } | { a = '/.env#%2525252541' } | { a = "/.env\u0000" }"#,
        ),
        ("DENY; tools = ['other']; args.a = 1", "{ a = 1 }", ""),
        (
            "DENY; args.'*' = { under = '/etc' }",
            "{ a = 'some/../../text', b = 1 }",
            "{ a = [{ b = '/etc/x' }] } | { a = { '/etc/x' = 1 } }",
        ),
    ] {
        check(&format!("ALLOW; tools = ['t']; {rules}"), "args", allowed, denied).await;
    }
}

#[tokio::test]
async fn names_and_uris() {
    let hex = "ab".repeat(32);
    let frame = format!("'c://mine/frame/1?sha256={hex}'");
    let other_frames = format!(
        "{} | {} | 'c://mine/frame/1'",
        frame.replace("ab", "AB"),
        frame.replace("b'", "b&x=1'")
    );
    for (rules, key, allowed, denied) in [
        (
            "tools = ['list_*', 'a?']",
            "tool",
            "'list_' | 'list_x' | 'ab'",
            "'List_x' | 'abc' | 'list_x '",
        ),
        (
            "tools = ['*']; DENY; tools = ['rm']",
            "tool",
            "'rmdir'",
            r#"'rm' | 'RM' | ' rm' | "rm\u0000" | ''"#,
        ),
        ("tools = ['*']", "prompt", "", "'a'"),
        ("prompts = ['Code *']", "prompt", "'Code review'", "'other'"),
        (
            "resources = ['c://{v}/frame/{i:int}?sha256={h:hex64}']",
            "resource",
            &frame,
            &other_frames,
        ),
        (
            "resources = ['c://{id:uuid}']",
            "resource",
            "'c://3f0c1a52-7b1e-4c55-9d0a-6e2f8b7c4d11'",
            "'c://3F0C1A52-7B1E-4C55-9D0A-6E2F8B7C4D11' | 'c://3f0c1a527b1e4c559d0a6e2f8b7c4d11'",
        ),
        (
            "resources = ['*']; DENY; resources = ['k://h/a%20b/(1)']",
            "resource",
            "'k://h/a%20b/1'",
            "'k://h/a%20b/(1)' | 'k://h/a%20b/%281%29'",
        ),
        (
            "resources = ['*']; DENY; resources = ['https://h:443/**', 'kk://h/**', 'file:///a/**', '**/.env']",
            "resource",
            "'https://h2/a' | 'kk://h2/a' | 'file:///C:/b'",
            "'https://h/a' | 'kk://x@h./a' | 'file:///C:/a/b' | 'file:///b/.env.'",
        ),
        (
            "resources = ['file:///a/*']",
            "resource",
            "'file:///a/b%20c'",
            "'file:///a/b/c' | 'file:///a/..' | 'file:///a/b?c'",
        ),
        (
            "resources = ['https://*.h/**']",
            "resource",
            "'https://a.h/b/c'",
            "'https://evil/.h/' | 'https://evil#.h/' | 'https://evil?.h/'",
        ),
        (
            "resources = ['*']; DENY; resources = ['**/.env', 'file:///a b/**', 'k://{unset}/x']",
            "resource",
            "'file:///a/env' | 'k://a/y'",
            "'file:///a/.ENV' | 'file:///a/.env?x#y' | 'file:///a/.env/' | 'file:///a/%2Eenv' | 'file:///a%20b/c' | 'k://a/b/x' | 'a'",
        ),
    ] {
        check(&format!("ALLOW; {rules}"), key, allowed, denied).await;
    }
}
