//! `import`, on each client's file as people save it.

use serde_json::{Value, json};

use crate::support::{BINARY, Ended, World, finish};

const SECRET: &str = "ghp_Zr8Kq2Wm5Xv1Bn7Lc4Td9Hs3Jy6Pf0GaVd4N";

async fn import(name: &str, text: impl AsRef<[u8]>) -> (World, Ended) {
    let (world, path) = (World::new().await, format!("project/{name}"));
    std::fs::create_dir_all(world.path(&path).parent().unwrap()).unwrap();
    world.write(&path, &text);
    let ended = finish(&mut world.keystile(&["import", &path, "--out", "out"])).await;
    assert_eq!(std::fs::read(world.path(&path)).unwrap(), text.as_ref());
    (world, ended)
}

fn servers(world: &World) -> Value {
    toml::from_str::<Value>(&world.read("out/keystile.toml")).unwrap()["servers"].take()
}

#[tokio::test]
async fn each_clients_file_gives_the_same_servers_and_keeps_its_other_settings() {
    let json = |top: &str, child: &str, variable: &str| {
        let remote = format!(
            r#"{{ "url": "https://a.test/mcp", "headers": {{ "Authorization": "Bearer {variable}", }}, }}"#
        );
        format!(
            "\u{feff}{{\r\n  // kept remark\r\n  \"theme\": \"kept\",\r\n  \"{top}\": {{ \"one\": {child}, /* too */ \"two\": {remote}, }},\r\n}}\r\n"
        )
    };
    let child = format!(
        r#"{{ "command": "npx", "args": ["-y", "a@1"], "env": {{ "GITHUB_TOKEN": "{SECRET}", "MODE": "fast" }} }}"#
    );
    let local = format!(
        r#"{{ "type": "local", "command": ["npx", "-y", "a@1"], "environment": {{ "GITHUB_TOKEN": "{SECRET}", "MODE": "fast" }} }}"#
    );
    let codex = format!(
        "# kept remark\ntheme = \"kept\"\n[mcp_servers.one]\ncommand = 'npx'\nargs = ['-y', 'a@1']\n[mcp_servers.one.env]\n\
        GITHUB_TOKEN = '{SECRET}'\nMODE = 'fast'\n[mcp_servers.two]\nurl = 'https://a.test/mcp'\nbearer_token_env_var = 'A_TOKEN'\n"
    );
    for (client, name, text) in [
        ("Claude Code", ".mcp.json", json("mcpServers", &child, "${A_TOKEN}")),
        ("Cursor", ".cursor/mcp.json", json("mcpServers", &child, "${env:A_TOKEN}")),
        ("VS Code", ".vscode/mcp.json", json("servers", &child, "${env:A_TOKEN}")),
        ("OpenCode", "opencode.jsonc", json("mcp", &local, "{env:A_TOKEN}")),
        ("Codex", ".codex/config.toml", codex),
        (
            "Claude Desktop",
            "claude_desktop_config.json",
            json("mcpServers", &child, "a-literal-token"),
        ),
    ] {
        let (world, ended) = import(name, text).await;
        let (said, all) = (ended.success(), servers(&world));
        assert!(
            said.contains(&format!("2 server(s) of {client} "))
                && said.contains("--all")
                && said.contains("--learn"),
            "{said}"
        );
        assert_eq!(all["one"]["command"], json!(["npx", "-y", "a@1"]));
        assert_eq!(
            all["one"]["env"],
            json!({ "GITHUB_TOKEN": { "file": "keys/one.GITHUB_TOKEN" }, "MODE": "fast" })
        );
        assert_eq!(
            (
                world.read("out/keys/one.GITHUB_TOKEN").trim(),
                world.mode("out/keys/one.GITHUB_TOKEN")
            ),
            (SECRET, 0o600)
        );
        let bearer = if client == "Claude Desktop" {
            json!({ "file": "keys/two.token" })
        } else {
            json!({ "env": "A_TOKEN", "optional": true })
        };
        assert_eq!(
            (&all["two"]["url"], &all["two"]["bearer"]),
            (&json!("https://a.test/mcp"), &bearer)
        );

        let new = world.read(&format!("out/{}", name.rsplit('/').next().unwrap()));
        assert!(
            new.contains("kept remark")
                && new.contains("\"kept\"")
                && new.matches(BINARY).count() == 2,
            "{new}"
        );
        assert!(![said, new, world.read("out/keystile.toml")].concat().contains(SECRET));
    }
}

#[tokio::test]
async fn no_secret_stays_in_the_policy_whatever_stands_beside_it() {
    let env = json!({
        "DB_PASSWORD": "throwawaypw${SUFFIX}", "A": "postgres://u:throwawaypw@${HOST}/db", "B": "postgres://${U}:throwawaypw@h/db",
        "SECRET_ID": "throwawaypw", "MY_ENV": "ghp_throwawaypw0123456789", "LOG_FILE": "/var/log/kept",
    });
    let child = json!({ "command": "docker", "args": ["-e", "DB=postgres://u:throwawaypw@h/d", "--token=throwawaypw", "kept", "--password", "-throwawaypw-secret", "next-word", "--pass", "throwawaypw-secret:1234567", "-auth", "-password", "throwawaypw", "--auth", "--kept", "'kept in quotes'"], "env": env });
    let remote =
        json!({ "url": "https://kept.test/mcp", "headers": { "Cookie": "s=throwawaypw; b=${B}" } });
    let (world, ended) =
        import(".mcp.json", json!({ "mcpServers": { "a": child, "b": remote } }).to_string()).await;
    assert!(ended.success().contains("an agent could plant code"));
    let policy = world.read("out/keystile.toml");
    assert!(!policy.contains("throwawaypw") && policy.matches("kept").count() == 5, "{policy}");
}

#[tokio::test]
async fn names_and_values_stay_text_all_the_way_to_the_server() {
    let hostile = [
        "\"]\n[[roles.agent.allow]]",
        "{cwd}",
        "$(touch x) `y`",
        "\u{1b}[2J\u{202e}",
        "",
        " a\\b ",
        "${NOT A NAME}",
    ];
    let script = ["-c", r#"printf '%s\0' "$NOTE" "$@" > seen"#, "sh"];
    let words = [&script[..], &hostile, &["a${SET}b${UNSET:-c}"]].concat();
    let entry = json!({ "command": "sh", "args": words, "env": { "NOTE": hostile[0] } });
    let file = json!({ "mcpServers": { "a\"]\n\u{1b}[2J/../b": entry } });
    let (world, ended) = import(".mcp.json", file.to_string()).await;
    assert!(!ended.success().contains('\u{1b}'));
    finish(world.keystile(&["pin", "-c", "out/keystile.toml", "--all"]).env("SET", "-")).await;
    let seen = world.read("seen");
    assert_eq!(
        Vec::from_iter(seen.split_terminator('\0')),
        [&hostile[..1], &hostile, &["a-bc"]].concat()
    );
}

#[tokio::test]
async fn what_cannot_be_carried_is_named_and_stays_as_it_was() {
    let old = json!({ "type": "sse", "url": "https://a.test/sse" });
    let file = json!({ "mcpServers": { "old": old, "odd": 7, "long": { "command": "a", "args": vec!["--token=a"; 3000] }, "buzz": { "command": "a" } } });
    let (world, ended) = import(".mcp.json", file.to_string()).await;
    let said = ended.success();
    for words in [
        "\"old\" stays as it was",
        "\"odd\" stays as it was",
        "over 128 arguments",
        "the policy calls it buzz-2",
    ] {
        assert!(said.contains(words), "{said}");
    }
    assert_eq!(world.read("out/.mcp.json").parse::<Value>().unwrap()["mcpServers"]["old"], old);
}

#[tokio::test]
async fn a_file_that_could_be_misread_is_refused_and_nothing_is_written_or_replaced() {
    let good = r#"{ "mcpServers": { "a": { "command": "a" } } }"#;
    for (text, why) in [
        (
            r#"{ "mcpServers": { "a": { "command": "a" }, "a": { "command": "b" } } }"#,
            "there twice",
        ),
        (r#"{ "mcpServers": { "a": { "command": "a" "args": [] } } }"#, "not JSON"),
        (&good[..30], "not JSON"),
        ("{}", "lists no MCP server"),
    ] {
        let (world, ended) = import(".mcp.json", text).await;
        ended.assert_failed(2, why);
        assert!(!world.path("out").exists());
    }
    let (world, _) = import(".mcp.json", good).await;
    world.write("out/keystile.toml", "mine");
    finish(&mut world.keystile(&["import", "project/.mcp.json", "--out", "out"]))
        .await
        .assert_failed(2, "exists already");
    assert_eq!(world.read("out/keystile.toml"), "mine");
}
