//! One mock for every web host. It records each request, and answers by the path's last segment.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{SinkExt, StreamExt, stream};
use http::{HeaderMap, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use keystile::os::net::Stream;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};

use super::model;
use crate::support::World;

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub target: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Seen {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |it| it.to_str().unwrap_or("?"))
    }
}

pub struct Mock {
    seen: Mutex<Vec<Seen>>,
    connections: AtomicUsize,
    /// A stream sends its second part after this.
    pub go_on: Notify,
    /// What the scripted model says next.
    pub steps: Mutex<VecDeque<Value>>,
    /// It has files at `HOST/PATH`, and repositories under `git`.
    pub folder: PathBuf,
}

impl Mock {
    pub fn new(world: &World) -> Arc<Self> {
        let (seen, connections, go_on, steps) = Default::default();
        std::fs::create_dir_all(world.path("www")).unwrap();
        Arc::new(Self { seen, connections, go_on, steps, folder: world.path("www") })
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    /// Gives each request since the last call, as its method and target.
    pub fn take(&self) -> Vec<String> {
        self.seen
            .lock()
            .unwrap()
            .drain(..)
            .map(|it| format!("{} {}", it.method, it.target))
            .collect()
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }

    pub fn serve(self: &Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        let mock = self.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                tokio::spawn(mock.clone().converse(Box::new(stream), tls.clone()));
            }
        });
    }

    pub async fn converse(self: Arc<Self>, mut stream: Stream, tls: Option<TlsAcceptor>) {
        self.connections.fetch_add(1, SeqCst);
        if let Some(tls) = tls {
            let Ok(secured) = tls.accept(stream).await else { return };
            stream = Box::new(secured);
        }
        let answer = service_fn(move |request| self.clone().answer(request));
        let _ = http1::Builder::new()
            .serve_connection(TokioIo::new(stream), answer)
            .with_upgrades()
            .await;
    }

    async fn answer(self: Arc<Self>, mut request: Request<Incoming>) -> hyper::Result<Response> {
        let upgrade = hyper::upgrade::on(&mut request);
        let (head, body) = request.into_parts();
        let (method, target) = (head.method.to_string(), head.uri.to_string());
        let mut seen = Seen { method, target, headers: head.headers, body: Vec::new() };
        // It is on record even if its body never ends.
        self.seen.lock().unwrap().push(seen.clone());
        seen.body = body.collect().await?.to_bytes().into();
        if let Some(own) = self.seen.lock().unwrap().iter_mut().rfind(|it| it.target == seen.target)
        {
            own.body = seen.body.clone();
        }
        if let Some(key) = seen.headers.get("sec-websocket-key") {
            let accept = derive_accept_key(key.as_bytes());
            tokio::spawn(async move {
                self.chat(Box::new(TokioIo::new(upgrade.await.unwrap())), seen).await
            });
            let headers = [
                ("connection", "upgrade"),
                ("upgrade", "websocket"),
                ("sec-websocket-accept", &accept),
            ];
            return Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response());
        }
        let (path, credential) = (head.uri.path(), seen.header("authorization").to_owned());
        let file = self.folder.join(seen.header("host")).join(path.trim_start_matches('/'));
        Ok(match path.rsplit('/').next().unwrap() {
            "echo" => ([("x-echo", &*credential), ("set-cookie", "session=1")], credential.clone())
                .into_response(),
            "encoded" => ([("content-encoding", "gzip")], credential).into_response(),
            "part" => (StatusCode::PARTIAL_CONTENT, credential[..20].to_owned()).into_response(),
            "drip" => {
                let bytes = stream::iter(credential.into_bytes()).then(async |byte| {
                    tokio::task::yield_now().await;
                    Ok::<_, String>(vec![byte])
                });
                Body::from_stream(bytes).into_response()
            }
            "events" => {
                let second = async move {
                    self.go_on.notified().await;
                    "data: second\n\n"
                };
                let both = stream::iter(["data: first\n\n"]).chain(stream::once(second));
                (
                    [("content-type", "text/event-stream")],
                    Body::from_stream(both.map(Ok::<_, String>)),
                )
                    .into_response()
            }
            "mirror" => seen.body.into_response(),
            "silence" => std::future::pending().await,
            "redirect" => {
                (StatusCode::FOUND, [("location", "https://evil.test/redirected")]).into_response()
            }
            "refs" | "git-upload-pack" | "git-receive-pack" => self.git(&seen).await,
            "messages" | "responses" | "completions" => model::answer(&self, &seen),
            "" if let Ok(page) = std::fs::read(file.join("index.html")) => {
                ([("content-type", "text/html")], page).into_response()
            }
            _ if let Ok(bytes) = std::fs::read(file) => bytes.into_response(),
            _ => ([("content-type", "application/json")], json!({ "login": "mock" }).to_string())
                .into_response(),
        })
    }

    /// Says the credential and then echoes, unless it is the model's socket.
    async fn chat(&self, stream: Stream, seen: Seen) {
        let mut socket = WebSocketStream::from_raw_socket(stream, Role::Server, None).await;
        let is_model = seen.target.ends_with("/responses");
        if !is_model {
            let _ = socket.send(Message::text(seen.header("authorization"))).await;
        }
        while let Some(Ok(message)) = socket.next().await {
            let answers = match message {
                Message::Text(text) if is_model => {
                    self.seen
                        .lock()
                        .unwrap()
                        .push(Seen { body: text.as_bytes().into(), ..seen.clone() });
                    let events = model::response_events(self, &text.parse().unwrap());
                    events.iter().map(|event| Message::text(event.to_string())).collect()
                }
                Message::Text(_) | Message::Binary(_) => vec![message],
                _ => Vec::new(),
            };
            let _ = socket.send_all(&mut stream::iter(answers).map(Ok)).await;
        }
    }

    /// The real `git http-backend` answers.
    async fn git(&self, seen: &Seen) -> Response {
        let (path, query) = seen.target.split_once('?').unwrap_or((&seen.target, ""));
        let mut backend = tokio::process::Command::new("git");
        backend.arg("http-backend").stdin(Stdio::piped()).stdout(Stdio::piped());
        backend.env("GIT_PROJECT_ROOT", self.folder.join("git")).envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("REMOTE_USER", "mock"),
            ("PATH_INFO", path),
            ("QUERY_STRING", query),
            ("REQUEST_METHOD", &seen.method),
            ("CONTENT_TYPE", seen.header("content-type")),
            ("HTTP_CONTENT_ENCODING", seen.header("content-encoding")),
            ("GIT_PROTOCOL", seen.header("git-protocol")),
        ]);
        let mut child = backend.spawn().unwrap();
        let (mut stdin, body) = (child.stdin.take().unwrap(), seen.body.clone());
        tokio::spawn(async move { stdin.write_all(&body).await });
        let output = child.wait_with_output().await.unwrap().stdout;
        let (head, body) = output.split_at(memchr::memmem::find(&output, b"\r\n\r\n").unwrap() + 4);
        let fields = str::from_utf8(head).unwrap().lines().filter_map(|line| line.split_once(": "));
        let response = fields.fold(Response::builder(), |response, field| match field {
            ("Status", status) => response.status(&status[..3]),
            (name, value) => response.header(name, value),
        });
        response.body(body.to_vec().into()).unwrap()
    }

    /// Makes a repository whose `main` has one commit.
    pub fn add_repository(&self, name: &str) {
        self.git_in("", &["init", "-q", "--bare", "-b", "main", &format!("git/{name}.git")]);
        let folder = &format!("git/{name}.git");
        let tree = self.git_in(folder, &["mktree"]);
        let who = ["-c", "user.name=a", "-c", "user.email=a@example.com"];
        let commit =
            self.git_in(folder, &[&who[..], &["commit-tree", "-m", "first", &tree]].concat());
        self.git_in(folder, &["update-ref", "refs/heads/main", &commit]);
    }

    pub fn refs_of(&self, name: &str) -> String {
        self.git_in(
            &format!("git/{name}.git"),
            &["for-each-ref", "--format=%(refname:short) %(subject)"],
        )
    }

    pub fn git_in(&self, folder: &str, words: &[&str]) -> String {
        let mut git = std::process::Command::new("git");
        git.args(words).current_dir(self.folder.join(folder)).env("GIT_CONFIG_GLOBAL", "/dev/null");
        let output = git.stdin(Stdio::null()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }
}
