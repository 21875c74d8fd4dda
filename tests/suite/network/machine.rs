//! An ordinary user's machine, on an Internet of mocks. It needs root.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::mount::{self, MountFlags};
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, ResourceRecord, TYPE, rdata::RData};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, UdpSocket};
use tokio::process::Command;
use tokio_rustls::TlsAcceptor;

use super::mock::Mock;
use super::{GITHUB_TOKEN, namespaces, read_until};
use crate::support::{BINARY, Ended, World, finish, tls};

/// Every Linux has this ordinary user.
pub const USER: u32 = 1;
pub const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/network");
pub const ANTHROPIC_KEY: &str = "sk-ant-api03-Zr8Kq2Wm5Xv1Bn7Lc4Td9Hs3Jy6Pf0Ga";
pub const OPENAI_KEY: &str = "sk-proj-Vd4Nh8Cq1Zt6Rm3Kx9Bw2Ly7Fs5Jp0Ge";
pub const TOKENS: [(&str, &str); 3] = [
    ("GH_TOKEN", GITHUB_TOKEN),
    ("ANTHROPIC_API_KEY", ANTHROPIC_KEY),
    ("OPENAI_API_KEY", OPENAI_KEY),
];

const NAMES: &str = "api.github.com github.com api.anthropic.com api.openai.com registry.npmjs.org pypi.org \
    files.pythonhosted.org *.crates.io evil.test *.evil.test *.corp.test";

type Log = Arc<Mutex<Vec<String>>>;

/// The user's home has `init agent`'s policy, for the repository acme/web.
pub struct Machine {
    pub world: World,
    pub mock: Arc<Mock>,
    /// All that reached the Internet besides HTTP: look-ups, datagrams, the proxy's requests, and lines on port 22.
    log: Log,
}

impl Machine {
    pub async fn new() -> Self {
        let tcp = async |port| TcpListener::bind(("::", port)).await.unwrap();
        let bind = async || {
            let udp = UdpSocket::bind("0.0.0.0:53").await.unwrap();
            (udp, [tcp(443).await, tcp(80).await, tcp(22).await, tcp(3128).await])
        };
        let (udp, [https, http, ssh, proxy]) = namespaces::enter(bind).await;
        let world = World::new().await;
        let (mock, log, (tls, root)) =
            (Mock::new(&world), Log::default(), tls::issue_under_root(NAMES));
        mock.serve(https, Some(tls.clone()));
        mock.serve(http, None);
        tokio::spawn(serve_dns(udp, log.clone()));
        tokio::spawn(serve_lines(ssh, log.clone()));
        tokio::spawn(serve_proxy(proxy, mock.clone(), tls, log.clone()));

        let machine = Self { world, mock, log };
        machine.write("roots.pem", &root);
        for (name, text) in
            [("resolv.conf", "nameserver 192.0.2.10\n"), ("hosts", "127.0.0.1 localhost\n")]
        {
            namespaces::replace_in_etc(name, text, &machine.world.path(""));
        }
        let policy = finish(&mut machine.world.keystile(&["init", "agent"])).await.success();
        machine.write("home/agent.toml", &policy.replace("OWNER/REPO", "acme/web"));
        machine.edit_policy("level = \"warn\"", "format = 'json'");
        machine.edit_policy("~/.local/state/keystile/agent-audit.jsonl", "../audit.jsonl");
        machine.write("home/.gitconfig", "[user]\nname = Agent\nemail = agent@example.com\n");
        machine.write("home/work/README", "");
        machine.write("audit.jsonl", "");
        machine.world.set_mode("", 0o755);
        machine.hand_over().await;
        open_to_all(&programs());
        machine
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.world.path(name).parent().unwrap()).unwrap();
        fs::write(self.world.path(name), text).unwrap();
    }

    pub async fn hand_over(&self) {
        let owner = format!("{USER}:{USER}");
        finish(&mut self.world.command("chown", &["-hR", &owner, "home", "audit.jsonl"]))
            .await
            .success();
    }

    #[track_caller]
    pub fn edit_policy(&self, from: &str, to: &str) {
        let policy = self.world.read("home/agent.toml");
        assert!(policy.contains(from), "the policy has no {from:?}");
        self.write("home/agent.toml", &policy.replacen(from, to, 1));
    }

    pub fn append_to_policy(&self, text: &str) {
        self.write("home/agent.toml", &format!("{}\n{text}\n", self.world.read("home/agent.toml")));
    }

    pub fn allow_hosts(&self, hosts: &str) {
        self.append_to_policy(&format!("[[roles.dev.allow]]\ntarget = 'network'\nhosts = {hosts}"));
    }

    /// Takes all that has reached the Internet since the last call.
    pub fn take_traffic(&self) -> Vec<String> {
        let requests = self
            .mock
            .seen()
            .into_iter()
            .map(|it| format!("{} {}{}", it.method, it.header("host"), it.target));
        let all = self.log.lock().unwrap().drain(..).chain(requests).collect();
        self.mock.take();
        all
    }

    /// The user's own shell, which has the real tokens. `$K` is Keystile with its policy.
    pub fn shell(&self, script: &str) -> Command {
        let mut shell = self.world.command("bash", &["-c", script]);
        shell.current_dir(self.world.path("home/work")).uid(USER).gid(USER).envs(TOKENS);
        shell
            .env("HOME", self.world.path("home"))
            .env("SSL_CERT_FILE", self.world.path("roots.pem"));
        shell.env("K", format!("{BINARY} -c {}", self.world.path("home/agent.toml").display()));
        shell.env("SCRIPTS", SCRIPTS).envs(std::env::var("PEER_PYTHON").map(|it| ("PYTHON", it)));
        shell
    }

    /// Runs the script as the agent.
    pub async fn run(&self, script: &str) -> Ended {
        finish(self.shell(r#"$K run -- bash -euc "$SCRIPT"; exit"#).env("SCRIPT", script)).await
    }
}

/// Gives the folders that hold what the user must be able to run.
fn programs() -> Vec<PathBuf> {
    let python = std::env::var("PEER_PYTHON").ok().map(PathBuf::from);
    let pythons = python.iter().flat_map(|it| [it.clone(), it.canonicalize().unwrap()]);
    let peers = ["node", "gh"].into_iter().filter_map(|name| {
        std::env::split_paths(&std::env::var_os("PATH")?)
            .map(|it| it.join(name))
            .find(|it| it.is_file())
    });
    let programs = pythons.chain(peers).chain([env!("CARGO").into(), BINARY.into()]);
    let prefixes = programs.map(|it| it.parent().unwrap().parent().unwrap().to_owned());
    prefixes.chain([env!("CARGO_MANIFEST_DIR").into()]).collect()
}

/// Root's home is closed to others. In this thread's view it then has only these folders, and is open.
fn open_to_all(folders: &[PathBuf]) {
    let opened = Vec::from_iter(folders.iter().map(|it| (it, File::open(it).unwrap())));
    let is_closed = |above: &&Path| above.metadata().is_ok_and(|it| it.mode() & 1 == 0);
    for (folder, _) in &opened {
        if let Some(closed) = folder.ancestors().skip(1).filter(is_closed).last() {
            mount::mount("tmpfs", closed, "tmpfs", MountFlags::empty(), c"mode=755").unwrap();
        }
    }
    for (folder, file) in opened.iter().filter(|(folder, _)| !folder.exists()) {
        fs::create_dir_all(folder).unwrap();
        mount::mount_bind_recursive(format!("/proc/self/fd/{}", file.as_raw_fd()), *folder)
            .unwrap();
    }
}

/// A name's first label chooses its address.
async fn serve_dns(socket: UdpSocket, log: Log) {
    let mut buffer = [0; 512];
    while let Ok((size, from)) = socket.recv_from(&mut buffer).await {
        let query = Packet::parse(&buffer[..size]).unwrap();
        let (question, mut reply) = (query.questions[0].clone(), Packet::new_reply(query.id()));
        let name = question.qname.to_string();
        let address = match name.split('.').next().unwrap() {
            "private" => [10, 9, 0, 5],
            "loopback" => [127, 0, 0, 1],
            "own" => [192, 0, 2, 1],
            _ => [192, 0, 2, 10],
        };
        if question.qtype == QTYPE::TYPE(TYPE::A) {
            let data = RData::A(Ipv4Addr::from(address).into());
            reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, 60, data));
        }
        log.lock().unwrap().push(format!("DNS {name}"));
        reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(question);
        socket.send_to(&reply.build_bytes_vec().unwrap(), from).await.unwrap();
    }
}

/// It speaks first, as an ssh server does, and then echoes one line.
async fn serve_lines(listener: TcpListener, log: Log) {
    while let Ok((mut stream, _)) = listener.accept().await {
        let log = log.clone();
        tokio::spawn(async move {
            let _ = stream.write_all(b"SSH-2.0-mock\r\n").await;
            let line = read_until(&mut stream, "\n").await;
            log.lock().unwrap().push(format!("LINE {}", line.trim()));
            let _ = stream.write_all(line.as_bytes()).await;
        });
    }
}

/// A corporate proxy, behind which every host is the mock.
async fn serve_proxy(listener: TcpListener, mock: Arc<Mock>, tls: TlsAcceptor, log: Log) {
    while let Ok((mut stream, _)) = listener.accept().await {
        let head = read_until(&mut stream, "\r\n\r\n").await;
        log.lock().unwrap().push(format!("PROXY {}", head.trim().replace("\r\n", ", ")));
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        if head.starts_with("CONNECT") {
            tokio::spawn(mock.clone().converse(Box::new(stream), Some(tls.clone())));
        }
    }
}
