//! The commands. Results go to stdout, and everything else to stderr.

mod acp;
mod approvals;
mod arguments;
mod audit;
mod capture;
mod check;
mod connect;
mod doctor;
mod explain;
mod files;
mod health;
mod hook;
mod import;
mod keygen;
mod login;
mod overview;
mod pin;
mod print;
mod run;
mod serve;
mod session;
mod stdio;
mod suggest;
mod watch;

use std::{ffi::OsString, io, path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use futures_util::FutureExt;

use crate::domain::text::mask_secrets;
use crate::engine::Answer;
use crate::os::console::{Failure, Result, say, usage};
use crate::os::{self, Hardened};

/// Lets an AI agent use keys and servers without holding them.
#[derive(Parser)]
#[command(version)]
#[cfg_attr(feature = "demo", command(after_help = example("demo")))]
struct Cli {
    /// The policy file. Except for `run`, `acp` and `stdio`, the default is ./keystile.toml
    #[arg(short, long, global = true, env = "KEYSTILE_CONFIG", value_name = "FILE")]
    #[arg(hide_env_values = true, value_hint = clap::ValueHint::FilePath)]
    config: Option<OsString>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// See it work, on an embedded relay with throwaway keys
    #[cfg(feature = "demo")]
    #[command(after_help = example("demo --stay"))]
    Demo(crate::demo::Options),
    /// Print a commented policy to start from
    #[command(after_help = example("init sidecar > keystile.toml"))]
    Init {
        #[arg(value_name = "USE")]
        template: print::Template,
    },
    /// Make a policy from the MCP settings of Claude Code, Codex, OpenCode, Cursor, VS Code or Claude Desktop
    #[command(after_help = example("import .mcp.json --out ~/.config/keystile/project"))]
    Import(import::Options),
    /// Print rules that allow what --learn has recorded
    #[command(after_help = example("suggest learned.jsonl >> keystile.toml"))]
    Suggest(suggest::Options),
    /// Log in to a server that uses OAuth
    #[command(after_help = example("login tracker"))]
    Login(login::Options),
    /// Forget the login of a server
    #[command(after_help = example("logout tracker"))]
    Logout(login::Named),
    /// Write a new Nostr key to a file, and print only its public half
    #[command(after_help = example("keygen keys/agent.key"))]
    Keygen(keygen::Options),
    /// Validate a policy and the files that it names, and run its tests
    #[command(after_help = example("check -c keystile.toml"))]
    Check(check::Options),
    /// Test a deployment end to end, and say what to do about each fault
    #[command(after_help = example("doctor -c keystile.toml --channel UUID"))]
    Doctor(doctor::Options),
    /// Say whether a request would be allowed, and by which rule
    #[command(after_help = example(r#"explain files --tool read_text_file --args '{"path":"/srv/a"}'"#))]
    Explain(explain::Options),
    /// Record what a server is now in keystile.lock
    #[command(after_help = example("pin files"))]
    Pin(pin::Options),
    /// Run the sidecar until SIGTERM. SIGHUP reloads the policy
    #[command(after_help = example("serve -c /etc/keystile/keystile.toml"))]
    Serve(serve::Options),
    /// Run a command with a private sidecar and one session
    #[command(after_help = example("run -c keystile.toml --var channel=UUID -- my-agent"))]
    Run(run::Options),
    /// Wrap an ACP agent, so that Buzz's harness can run it without giving it the key
    #[command(after_help = acp::HELP)]
    Acp(acp::Options),
    /// Serve one target to a stdio MCP client, with no daemon
    #[command(after_help = example("stdio -c /etc/keystile/keystile.toml files"))]
    Stdio(stdio::Options),
    /// Bridge a stdio MCP client to a sidecar. Needs no key and no policy
    #[command(after_help = connect::HELP)]
    Connect(connect::Options),
    /// Give the sidecar a file to attach, and print its handle. Needs no key and no policy
    #[command(after_help = example("upload build.log"))]
    Upload(files::Upload),
    /// Write a message's attachment to stdout. Needs no key and no policy
    #[command(after_help = example("download EVENT_ID --index 1 > picture.png"))]
    Download(files::Download),
    /// Forward one of an agent's hook events from stdin. Prints nothing, and always exits 0
    #[command(
        after_help = "It reads the same variables as `connect`.\n\nExample: keystile hook claude"
    )]
    Hook(hook::Options),
    /// Show agents' turns and tools as their owner sees them
    #[command(after_help = example("watch --key-file owner.key --relay wss://buzz.example"))]
    Watch(watch::Options),
    /// Set up a capture relay between a host and a VM
    #[command(after_help = example("capture list"))]
    Capture(capture::Options),
    /// Mint, list and revoke sessions through the control socket
    #[command(after_help = example("session list"))]
    Session(session::Options),
    /// List the calls that wait for a person's approval
    #[command(after_help = example("approvals --follow"))]
    Approvals(approvals::List),
    /// Let one waiting call go ahead, once
    #[command(after_help = example("approve apr_0123456789ab"))]
    Approve(approvals::One),
    /// Refuse one waiting call
    #[command(after_help = example("reject apr_0123456789ab"))]
    Reject(approvals::One),
    /// Check an audit file for tampering
    #[command(subcommand, after_help = example("audit verify audit.jsonl"))]
    Audit(audit::Action),
    /// Exit with 0 if a running sidecar is ready
    #[command(after_help = example("health --admin 127.0.0.1:7451"))]
    Health(health::Options),
    /// Print the policy's JSON Schema, for editors
    #[command(after_help = example("schema > keystile.schema.json"))]
    Schema,
    /// Print a completion script for a shell
    #[command(after_help = "Example: source <(keystile completions bash)")]
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Warden,
    #[command(hide = true)]
    Confine {
        #[arg(last = true)]
        words: Vec<OsString>,
    },
}

fn example(arguments: &str) -> String {
    format!("Example: keystile {arguments}")
}

pub fn main() -> ExitCode {
    // This comes first, since the key may be in our environment already.
    let hardened = os::harden_this_process();
    let result = match parse() {
        // The confinement helper must have one thread, and no descriptor of its own.
        Ok(Cli { command: Command::Confine { words }, .. }) => confine(&words),
        Ok(cli) => in_runtime(cli.execute(hardened)),
        Err(help) if !help.use_stderr() => say(help.to_string().trim_end()).map(|()| 0),
        // A usage error quotes the arguments, and one of them may be a pasted key.
        Err(error) => match Failure::Report(mask_secrets(&error.to_string())) {
            failure if is_hook_command() => in_runtime(hook::handle_usage_error(failure).map(Ok)),
            failure => Err(failure),
        },
    };
    ExitCode::from(result.unwrap_or_else(Failure::report))
}

fn parse() -> std::result::Result<Cli, clap::Error> {
    // Making the overview takes time, which a hook should not pay for.
    let with_overview = |_| {
        Cli::from_arg_matches(&overview::with_commands_by_task(Cli::command()).try_get_matches()?)
    };
    Cli::try_parse().or_else(with_overview)
}

fn confine(words: &[OsString]) -> Result<u8> {
    let program = words.first().cloned().unwrap_or_default();
    crate::sandbox::confine::run_helper(words)?
        .map_or(Ok(0), |error| Err(Failure::CannotStart(program, error)))
}

/// Returns whether the first command word is `hook`, for a command line that cannot be parsed.
fn is_hook_command() -> bool {
    let cli = Cli::command();
    let command = std::env::args_os().skip(1).find(|word| cli.find_subcommand(word).is_some());
    command.is_some_and(|word| word == "hook")
}

fn in_runtime(command: impl Future<Output = Result<u8>>) -> Result<u8> {
    os::reserve_descriptors();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // A blocked read of stdin or a name look-up must not hold up the exit.
    runtime.shutdown_background();
    let _ = io::Write::flush(&mut os::STDERR.handle());
    result
}

impl Cli {
    async fn execute(self, hardened: io::Result<Hardened>) -> Result<u8> {
        let cannot = |error| format!("cannot make this process non-dumpable: {error}");
        let hardened = || hardened.as_ref().map_err(cannot);
        let named = self.config.as_deref().filter(|path| !path.is_empty()).map(Path::new);
        let policy = named.unwrap_or(Path::new("keystile.toml"));
        let if_any = named.or(Some(policy).filter(|it| it.exists()));
        let only_named = |command| match named {
            Some(path) => Ok(path),
            None => usage(format!(
                "name the policy with -c or KEYSTILE_CONFIG; `{command}` never reads \
                 ./keystile.toml unasked, since an agent can write there"
            )),
        };
        match self.command {
            Command::Run(args) => return run::run(only_named("run")?, args, hardened()?).await,
            Command::Acp(args) => return acp::acp(named, args, hardened()?).await,
            Command::Explain(args) => return explain::explain(policy, args),
            Command::Pin(args) => return pin::pin(policy, &args, hardened()?).await,
            Command::Confine { words } => return confine(&words),
            Command::Doctor(args) => return doctor::doctor(policy, args, hardened()?).await,
            Command::Stdio(args) => stdio::stdio(only_named("stdio")?, args, hardened()?).await,
            Command::Capture(args) => capture::capture(policy, args).await,
            Command::Init { template } => print::init(template),
            Command::Import(args) => import::import(args, hardened()?),
            Command::Suggest(args) => suggest::suggest(args),
            Command::Login(args) => login::login(policy, args, hardened()?).await,
            Command::Logout(args) => login::logout(policy, args, hardened()?).await,
            Command::Schema => print::schema(),
            Command::Completions { shell } => print::completions(shell, &Self::command()),
            Command::Keygen(args) => keygen::keygen(&args, hardened()?),
            Command::Health(args) => health::health(policy, args).await,
            Command::Warden => Ok(os::process_group::run_warden()?),
            #[cfg(feature = "demo")]
            Command::Demo(args) => crate::demo::demo(args).await,
            Command::Check(args) => check::check(policy, &args, hardened()?),
            Command::Hook(args) => return Ok(hook::hook(args).await),
            Command::Watch(args) => watch::watch(policy, args, hardened()?).await,
            Command::Serve(args) => serve::serve(policy, &args, hardened()?).await,
            Command::Connect(args) => connect::connect(args).await,
            Command::Upload(args) => files::upload(args).await,
            Command::Download(args) => files::download(args).await,
            Command::Approvals(args) => approvals::list(if_any, args).await,
            Command::Approve(args) => approvals::answer(if_any, args, Answer::Approve).await,
            Command::Reject(args) => approvals::answer(if_any, args, Answer::Reject).await,
            Command::Audit(action) => return audit::audit(action),
            Command::Session(args) => session::session(policy, args).await,
        }
        .map(|()| 0)
    }
}
