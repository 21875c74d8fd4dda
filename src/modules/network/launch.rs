//! What an agent that we start needs: its variables, its trust bundle and its fence.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fs};

use tokio::net::TcpListener;
use tracing::warn;

use super::api::Api;
use super::fence::{self, Inside, publish};
use super::host::{HTTP, HTTPS};
use super::proxy::Launched;
use super::rules::{HOST, NETWORK};
use super::session::SessionClient;
use super::settings::FenceMode;
use super::state::Network;
use crate::domain::{Token, random};
use crate::engine::Session;
use crate::os::{files, net::Listener};
use crate::policy::{Diagnostic, Effect, Role};
use crate::sandbox::{confine::FenceLink, plan::Fence};
use crate::server::AppState;
use crate::server::listener::{self, Capacity, Routes};

/// Each is also set in lower case.
const PROXY_VARIABLES: [&str; 3] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
const TRUST_VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
    "NIX_SSL_CERT_FILE",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
];

/// One agent's use of the network. Dropping it removes its trust bundle.
pub struct Launch {
    client: Arc<SessionClient>,
    owner: String,
    /// The agent listener's. It is the same inside the fence.
    port: u16,
    bundle: Option<PathBuf>,
}

impl Network {
    /// Returns `None` if the policy asks for none.
    pub fn fence_for(&self, role: &Role) -> Result<Option<Fence>, Diagnostic> {
        let Some(settings) = self.settings.as_ref().filter(|it| it.fence != FenceMode::Off) else {
            return Ok(None);
        };
        let allows = role.rules_for(NETWORK).filter(|rule| rule.effect == Effect::Allow);
        let entries = allows.flat_map(|rule| rule.patterns(HOST)).map(|(text, _)| text);
        let apis = self.apis.get();
        let apis = apis.iter().filter(|api| role.has_allow_for(&api.name));
        let mut fence =
            fence::plan(entries, &Vec::from_iter(apis.map(|api| api.remote.host.clone())))?;
        if let Some(port) =
            settings.publish.iter().find(|port| fence.ports.contains(port.get_ref()))
        {
            let message = format!(
                "role `{}` also reaches hosts on this port, so the agent could not listen on it",
                role.name
            );
            return Err(Diagnostic::at(port, message).help("publish another port"));
        }
        let is_free = |port: &u16| {
            !fence.ports.contains(port) && settings.publish.iter().all(|it| it.get_ref() != port)
        };
        // With these, a refused connection is on record even if no rule has its port.
        let usual = Vec::from_iter([HTTP, HTTPS].into_iter().filter(is_free));
        fence.ports.extend(usual);
        Ok(Some(Fence { dials_in: !settings.publish.is_empty(), ..fence }))
    }
}

impl Launch {
    pub fn new(
        network: Arc<Network>,
        state: Arc<AppState>,
        (session, token): (&Session, Token),
        port: u16,
    ) -> Self {
        let client = Arc::new(SessionClient { network, state, token: token.into() });
        Self { client, owner: session.id.as_str().to_owned(), port, bundle: None }
    }

    /// Call it once.
    pub fn variables(&mut self, role: &Role) -> Result<BTreeMap<String, OsString>, String> {
        let (SessionClient { network, token, .. }, port) = (&*self.client, self.port);
        let mut all = BTreeMap::new();
        let current = network.apis.get();
        let mut apis = Vec::from_iter(
            current.iter().map(Arc::as_ref).rev().filter(|api| role.has_allow_for(&api.name)),
        );
        // Where two share a variable, it goes to the one that needs it most, and then to the first.
        apis.sort_by_key(|api| (api.placeholder.is_some(), api.base_url_env.is_some()));
        for Api { name, placeholder, secret_variables, base_url_env, .. } in apis {
            let text = network.placeholders.issue(name, token).map_err(|why| why.to_string())?;
            let variables =
                if placeholder.is_some() { placeholder.as_slice() } else { secret_variables };
            all.extend(variables.iter().map(|variable| (variable.clone(), (&text).into())));
            all.extend(
                base_url_env
                    .clone()
                    .map(|it| (it, format!("http://127.0.0.1:{port}/api/{name}").into())),
            );
        }
        if network.settings.is_none() {
            return Ok(all);
        }
        let proxy = format!("http://keystile:{}@127.0.0.1:{port}", token.expose());
        let proxies = PROXY_VARIABLES.map(|name| (name, proxy.as_str()));
        for (name, value) in proxies.into_iter().chain([("NO_PROXY", "localhost,127.0.0.1,::1")]) {
            all.extend(
                [name.to_owned(), name.to_ascii_lowercase()].map(|name| (name, value.into())),
            );
        }
        all.insert("NODE_USE_ENV_PROXY".into(), "1".into());

        let name = format!(
            "keystile-ca-{}.pem",
            hex::encode(random::<8>().map_err(|why| why.to_string())?)
        );
        let path =
            std::path::absolute(env::temp_dir().join(name)).map_err(|error| error.to_string())?;
        let cannot = |error| {
            format!("cannot write the trust bundle {}: {error}; set TMPDIR", path.display())
        };
        files::replace(&path, &network.authority.bundle(), 0o644).map_err(cannot)?;
        all.extend(TRUST_VARIABLES.map(|name| (name.to_owned(), path.clone().into())));
        self.bundle = Some(path);
        Ok(all)
    }

    /// It goes last, which is how `serve` knows its listener.
    pub fn add_own_port(&self, fence: &mut Fence) {
        fence.ports.retain(|port| *port != self.port);
        fence.ports.push(self.port);
    }

    /// Publishes the ports, and serves the fence from when the helper has made it until the drain.
    pub fn serve(&self, mut link: FenceLink, routes: Routes) -> Result<(), String> {
        let ports = self.client.network.settings.iter().flat_map(|it| &it.publish);
        let published =
            ports.map(|port| publish::bind(*port.get_ref())).collect::<Result<Vec<_>, _>>()?;
        let (client, owner) = (Arc::clone(&self.client), self.owner.clone());
        let serving = async move {
            let (dns, mut listeners) = match link.receive().await {
                Ok(sockets) => sockets,
                Err(error) => return warn!(%error, "the fence was not set up"),
            };
            let (state, link) = (Arc::clone(&client.state), Arc::new(link));
            for listener in published {
                let serving =
                    publish::serve(listener, Arc::clone(&link), Arc::clone(&client.network.egress));
                state.tasks.spawn(state.draining.clone().run_until_cancelled_owned(serving));
            }
            state.tasks.spawn(serve_own_port(listeners.pop(), Arc::clone(&client), routes));
            Inside { client, owner, stop: state.draining.clone() }.serve(dns, listeners).await;
        };
        let AppState { tasks, draining, .. } = &*self.client.state;
        tasks.spawn(draining.clone().run_until_cancelled_owned(serving));
        Ok(())
    }
}

async fn serve_own_port(listener: Option<TcpListener>, client: Arc<SessionClient>, routes: Routes) {
    let Some(listener) = listener else { return };
    let (launched, AppState { limits, draining, .. }) =
        (Launched(Arc::clone(&client.token)), &*client.state);
    let routes = Routes::new(move |mut request| {
        request.extensions_mut().insert(launched.clone());
        routes.answer(request)
    });
    listener::serve(
        Listener::Tcp(listener),
        routes,
        Capacity::of(limits).agent,
        limits.read_timeout.0,
        draining.clone(),
    )
    .await;
}

impl Drop for Launch {
    fn drop(&mut self) {
        self.bundle.iter().for_each(|path| _ = fs::remove_file(path));
    }
}
