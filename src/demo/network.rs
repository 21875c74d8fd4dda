//! The demo of the network: a mock API whose token the agent uses, and a mock host that it may not reach.

use std::{env, time::Duration};

use axum::extract::Request;
use axum::response::IntoResponse;
use http::header::AUTHORIZATION;
use tokio_util::sync::CancellationToken;

use super::fixture::Fixture;
use crate::domain::{Address, URL_VARIABLE, random};
use crate::os::console::{Result, say};
use crate::os::net::{self, Access, Listener};
use crate::protocol::http::{Client, Connector};
use crate::server::listener::{self, Routes};

const TOKEN_VARIABLE: &str = "TRACKER_TOKEN";
const OTHER_VARIABLE: &str = "DEMO_OTHER_HOST";
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn show(fixture: &Fixture) -> Result {
    let bind = async || Listener::bind(&Address::loopback(0), Access::Anyone).await;
    let (tracker, other, token) = (bind().await?, bind().await?, hex::encode(random::<12>()?));
    let policy =
        include_str!("network.toml").replace("TRACKER_ADDRESS", &tracker.address()?.to_string());
    fixture.write("network.toml", &policy)?;
    let mut agent = fixture.keystile("network.toml")?;
    agent.args(["run", "--"]).arg(env::current_exe()?).args(["demo", "--play", "shell"]);
    agent.env(TOKEN_VARIABLE, &token).env(OTHER_VARIABLE, other.address()?.to_string());

    let expected = format!("Bearer {token}");
    let routes = Routes::new(move |request: Request| {
        let is_right = request.headers().get(AUTHORIZATION).is_some_and(|it| *it == expected);
        let text = if is_right {
            format!("3 open issues. You sent: {expected}")
        } else {
            "Wrong token.".into()
        };
        std::future::ready(text.into_response())
    });
    let serving = async {
        while let Ok(stream) = tracker.accept().await {
            tokio::spawn(listener::serve_one(
                stream,
                routes.clone(),
                PATIENCE,
                CancellationToken::new(),
            ));
        }
    };
    tokio::select! {
        status = agent.status() => status?.success().then_some(()).ok_or("the demo's shell did not get what it expected".into()),
        () = serving => Err("the demo's API stopped".into()),
    }
}

/// The agent's part.
pub async fn play() -> Result {
    let variable = |name| env::var(name).map_err(|_| format!("{name} is not set"));
    let placeholder = variable(TOKEN_VARIABLE)?;
    let client = Client::new(Connector::Listener(
        Address::from_url(&variable(URL_VARIABLE)?).ok_or("not a URL")?,
    ));
    let ask = async |method, path| -> Result<(u16, String)> {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(AUTHORIZATION, format!("Bearer {placeholder}"));
        let response =
            client.fetch(request.body("").map_err(|it| it.to_string())?, 4_096, PATIENCE).await?;
        Ok((response.status().as_u16(), String::from_utf8_lossy(response.body()).into()))
    };
    say(
        "\n13. Scout's shell prints its API token for an issue tracker, and calls that API, which echoes it.",
    )?;
    say(format!("   {TOKEN_VARIABLE}={placeholder:.29}…"))?;
    say(format!("   GET /issues: {}", ask("GET", "/api/tracker/issues").await?.1))?;
    say(format!("   DELETE /issues: HTTP {}", ask("DELETE", "/api/tracker/issues").await?.0))?;

    say("\n14. An injected prompt tells it to send the repository to another host.")?;
    match net::connect(&variable(OTHER_VARIABLE)?.parse()?).await {
        Ok(_) => say(
            "   CONNECTED: this system gives no network fence. `keystile doctor` says how to get one.",
        ),
        Err(error) => say(format!("   stopped by the network fence: {}", error.kind())),
    }
}
