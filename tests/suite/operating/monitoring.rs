//! A real Prometheus, with the shipped alerts and dashboard.

use std::process::Stdio;

use keystile::domain::Address;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use super::{ROOT, shipped};
use crate::support::client::request;
use crate::support::peers::PEERS;
use crate::support::{World, eventually, finish};

#[tokio::test]
#[ignore = "needs promtool"]
async fn each_alert_fires_when_it_should_and_only_then() {
    let (world, tests) = (World::new().await, shipped("tests/peers/alerts.yaml"));
    finish(&mut world.command("promtool", &["test", "rules", &format!("{PEERS}/alerts.yaml")]))
        .await
        .success();
    for alert in shipped("config/prometheus/alerts.yaml")
        .lines()
        .filter_map(|line| line.split_once("alert: "))
    {
        assert!(tests.contains(alert.1), "{} has no test", alert.1);
    }
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn prometheus_scrapes_it_alerts_fire_and_every_dashboard_query_has_data() {
    let world = World::new().await;
    world.append_to_policy("[activity]\n[servers.s]\ncommand = ['true']\nhosts = []\n[[roles.assistant.allow]]\ntarget = 'activity'\nchannels = ['*']");
    let sidecar = world.serve().await;
    let settings = json!({
        "global": { "scrape_interval": "250ms", "evaluation_interval": "250ms" },
        "rule_files": [format!("{ROOT}/config/prometheus/alerts.yaml")],
        "scrape_configs": [{ "job_name": "keystile", "static_configs": [{ "targets": [sidecar.admin.to_string()] }] }],
    });
    world.write("prometheus.yml", settings.to_string());
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap();
    let options = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={socket}"),
    ];
    let _prometheus = world.command("prometheus", &options).stderr(Stdio::null()).spawn().unwrap();
    eventually("Prometheus listens", async || TcpStream::connect(socket).await.is_ok()).await;
    let has_data = async |query: &str| {
        let route = format!(
            "/api/v1/query?{}",
            url::form_urlencoded::Serializer::new(String::new())
                .append_pair("query", query)
                .finish()
        );
        let answer =
            request(&Address::Tcp(socket), "GET", &route, &[("host", "localhost")], "").await.json;
        answer["data"]["result"]
            .as_array()
            .is_some_and(|all| all.iter().any(|series| series["value"][1] != "NaN"))
    };
    eventually("it has been scraped", async || has_data("keystile_build_info").await).await;

    // Once each, so that an alert must see a counter's first step.
    sidecar.agent.say("hello").await;
    sidecar.agent.say(&world.secret_hex()).await;
    sidecar.agent.http("POST", "/v1/activity", &[], r#"{"phase":"turn_started","turn":"t","channel":"3f0c1a52-7b1e-4c55-9d0a-6e2f8b7c4d11"}"#).await;
    let dashboard: Value = serde_json::from_str(&shipped("config/grafana/dashboard.json")).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let filled = |target: &Value| {
        target["expr"]
            .as_str()
            .unwrap()
            .replace("$instance", ".*")
            .replace("$__rate_interval", "1m")
            .replace("$__range", "1h")
    };
    let alerts = shipped("config/prometheus/alerts.yaml");
    let is_name = |c: char| c.is_ascii_lowercase() || c == '_';
    let alerted_on = alerts
        .split(|c| !is_name(c))
        .filter(|word| word.starts_with("keystile_"))
        .map(str::to_owned);
    let fired = r#"ALERTS{alertname="KeystileSecretInContent",alertstate="firing"}"#.to_owned();
    let queries: Vec<String> = targets.map(filled).chain(alerted_on).chain([fired]).collect();
    assert!(queries.len() >= 30);
    for query in queries {
        eventually(&format!("{query} has data"), async || has_data(&query).await).await;
    }
}
