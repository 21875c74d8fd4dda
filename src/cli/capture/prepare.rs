//! `keystile capture prepare`. Policies are written once; the secret and binding for each run.

use std::{net::Ipv4Addr, num::NonZeroU16, path::PathBuf};

use secrecy::zeroize::Zeroizing;
use serde_json::json;
use uuid::Uuid;

use crate::domain::{random, text::escape_unseen};
use crate::modules::capture::virtualbox::USUAL_SOURCE;
use crate::modules::capture::{ActorSource, Binding, FIREWALL_RULE};
use crate::os::console::{Failure, Result, note, say, usage};
use crate::os::files;
use crate::protocol::quote;

pub const HELP: &str = r"Run it once without a binding, to get the policies, and then once for each run.

Examples: keystile capture prepare --out relay --vm UUID --extension 'C:\Users\me\.vscode\extensions\NAME'
          keystile capture prepare --out relay --binding binding.json";

#[derive(clap::Args)]
pub struct Options {
    /// The folder that gets host/ and guest/. A policy that is there already is kept
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The Actor's extension folder, as the guest spells it. Needed for the guest's policy
    #[arg(long, value_name = "PATH", value_parser = guest_path)]
    extension: Option<String>,
    /// The VM's UUID
    #[arg(long, value_name = "UUID", value_parser = uuid, required_unless_present = "binding")]
    vm: Option<Uuid>,
    /// The broker's own binding record, in place of --vm and the next five
    #[arg(long, value_name = "FILE", conflicts_with_all = ["vm", "capture"])]
    binding: Option<PathBuf>,
    /// The capture's id, from `keystile capture list` in the guest
    #[arg(long, value_name = "UUID", value_parser = uuid)]
    #[arg(requires_all = ["run", "revision", "actor_version", "contract"])]
    capture: Option<Uuid>,
    /// The id of the broker's run
    #[arg(long, value_name = "ID", requires = "capture")]
    run: Option<String>,
    /// The Actor's Git commit
    #[arg(long, value_name = "SHA", requires = "capture")]
    revision: Option<String>,
    /// The version that the Actor reports
    #[arg(long, value_name = "VERSION", requires = "capture")]
    actor_version: Option<String>,
    /// The SHA-256 of the broker's contract
    #[arg(long, value_name = "SHA256", requires = "capture")]
    contract: Option<String>,
    /// The forward's port on the host's loopback
    #[arg(long, value_name = "PORT", default_value = "17452")]
    host_port: NonZeroU16,
    /// The port that the guest listens on
    #[arg(long, value_name = "PORT", default_value = "7452")]
    guest_port: NonZeroU16,
    /// The number of the VM's NAT adapter
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=36))]
    adapter: u8,
    /// The address that the guest sees the host as, if the adapter has a network of its own
    #[arg(long, value_name = "IP")]
    source: Option<Ipv4Addr>,
    /// Node, as the guest spells it
    #[arg(long, value_name = "PATH", value_parser = guest_path, default_value = "node")]
    node: String,
    /// Where Keystile is in the guest, for the firewall rule
    #[arg(long, value_name = "PATH", value_parser = guest_path, default_value = r"C:\Program Files\Keystile\keystile.exe")]
    program: String,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

fn uuid(text: &str) -> Result<Uuid, &'static str> {
    Uuid::try_parse(text.trim()).map_err(|_| "expected a UUID")
}

/// Refuses characters that no Windows path has. A pin would take two of them for wildcards.
fn guest_path(text: &str) -> Result<String, &'static str> {
    let is_special = |c: char| c.is_control() || matches!(c, '*' | '?');
    if text.is_empty() || text.contains(is_special) || escape_unseen(text) != text {
        return Err("expected a path with no wildcard or invisible character");
    }
    Ok(text.trim_end_matches(['/', '\\']).to_owned())
}

impl Options {
    fn binding(&self) -> Result<Option<Binding>, String> {
        let given = |text: &Option<String>| text.clone().unwrap_or_default();
        let made = self.vm.zip(self.capture).map(|(vm, capture)| {
            let revision = given(&self.revision).to_lowercase();
            let actor = ActorSource::of_release(revision, given(&self.actor_version));
            Binding::new(given(&self.run), vm, capture, actor, given(&self.contract).to_lowercase())
        });
        self.binding.as_deref().map(Binding::read).or(made).transpose()
    }

    fn source(&self) -> Ipv4Addr {
        let [a, b, _, d] = USUAL_SOURCE.octets();
        self.source.unwrap_or(Ipv4Addr::new(a, b, self.adapter + 1, d))
    }

    /// Fills in a template in one pass, so that no user input is searched for a placeholder.
    fn policy(&self, template: &str) -> String {
        let within =
            |path| quote(&format!("{}/{path}", self.extension.as_deref().unwrap_or_default()));
        let fill = |part: &str| match part {
            "HOST_PORT" => self.host_port.to_string(),
            "GUEST_PORT" => self.guest_port.to_string(),
            "SOURCE" => self.source().to_string(),
            "NODE" => quote(&self.node),
            "ENTRY" => within("out/mcp/runBenchmarkActorMcpServer.js"),
            "CODE" => within("out/**"),
            "MEDIA" => within("media/**"),
            text => text.to_owned(),
        };
        template.split('@').map(fill).collect::<String>() + include_str!("role.toml")
    }

    /// Takes the ports and the source from existing policies, so that the printed commands fit them.
    fn adopt_kept_policies(&mut self) {
        let setting = |end: &str, pointer: &str| {
            let text = files::read_text(&self.out.join(end).join("keystile.toml"), 4 << 20).ok()?;
            Some(json!(text.parse::<toml::Table>().ok()?).pointer(pointer)?.as_str()?.to_owned())
        };
        let port = |address: String| address.rsplit(':').next()?.parse().ok();
        let host_port = setting("host", "/servers/actor/guest/connect").and_then(port);
        let guest_port = setting("guest", "/link/listen").and_then(port);
        let source = setting("guest", "/link/allow_from/0").and_then(|ip| ip.parse().ok());
        self.host_port = host_port.unwrap_or(self.host_port);
        self.guest_port = guest_port.unwrap_or(self.guest_port);
        self.source = source.or(self.source);
    }

    fn firewall_rule(&self) -> String {
        // PowerShell also takes the typographic single quotes as quotes.
        let doubled = |c| std::iter::repeat_n(c, if "'‘’‚‛".contains(c) { 2 } else { 1 });
        let program: String = self.program.chars().flat_map(doubled).collect();
        format!(
            "New-NetFirewallRule -Name {FIREWALL_RULE} -DisplayName {FIREWALL_RULE} -Direction Inbound -Action Allow -Protocol TCP \
            -LocalPort {} -RemoteAddress {} -Program '{program}' -Profile Any",
            self.guest_port,
            self.source(),
        )
    }
}

pub fn prepare(mut options: Options) -> Result {
    let binding = options.binding().map_err(Failure::Usage)?;
    let ends = [("host", include_str!("host.toml")), ("guest", include_str!("guest.toml"))];
    let is_first = !options.out.join("guest/keystile.toml").exists();
    match (is_first, &options.extension) {
        (true, None) => return usage("the guest has no policy yet, so --extension is needed"),
        (false, Some(_)) => note(
            "warning: guest/keystile.toml is kept as it is; edit it, or delete it to have it written anew",
        ),
        _ => {}
    }
    options.adopt_kept_policies();
    let secret = Zeroizing::new(hex::encode(random::<32>()?) + "\n");
    let record = binding.as_ref().map(|binding| format!("{:#}\n", json!(binding)));
    let (mut written, mut kept) = (Vec::new(), Vec::new());
    for (end, template) in ends {
        let policy = options.policy(template);
        let of_the_run =
            record.iter().flat_map(|record| [("binding.json", record), ("link.key", &*secret)]);
        for (name, text) in [("keystile.toml", &policy)].into_iter().chain(of_the_run) {
            let (path, shown) = (options.out.join(end).join(name), format!("{end}/{name}"));
            if name == "keystile.toml" && path.exists() {
                kept.push(shown);
                continue;
            }
            files::replace(&path, text, 0o600)
                .map_err(|error| format!("cannot write {shown}: {error}"))?;
            written.push(shown);
        }
    }

    let given_vm = options.vm.map(|vm| vm.to_string()).unwrap_or_default();
    let vm = binding.as_ref().map_or(&given_vm, |binding| &binding.vm_uuid);
    let Options { adapter, host_port, guest_port, .. } = options;
    let rule = format!("{FIREWALL_RULE},tcp,127.0.0.1,{host_port},,{guest_port}");
    let forward = format!("VBoxManage controlvm {vm} natpf{adapter} {rule}");
    let firewall = options.firewall_rule();
    if options.json {
        return say(
            json!({ "written": written, "kept": kept, "forward": forward, "firewall": firewall }),
        );
    }
    for (label, names) in [("wrote", written), ("kept", kept)] {
        if !names.is_empty() {
            say(format!("{label} {}", names.join(", ")))?;
        }
    }
    let copy = match is_first {
        true => "Copy guest/ into the VM, to a folder that only the Actor's user can read.",
        false => {
            "Copy binding.json and link.key from guest/ into the VM, and stop the last run's `serve`."
        }
    };
    say(format!(
        "
Once, on the host, with the VM running:
  {forward}

Once, in the guest, in an elevated PowerShell, before Keystile first listens:
  {firewall}

{copy} There:"
    ))?;
    match binding {
        None => say(
            "  keystile pin actor --revision SHA\n  keystile capture list\n\nThen run this again with --binding, or with --capture.",
        ),
        Some(Binding { actor_source, capture_run_id, .. }) => say(format!(
            "  keystile pin actor --revision {}    # once for each version of the Actor\n  keystile serve\n\n\
            The broker's MCP command, in the folder given as --out:\n  \
            keystile stdio -c host/keystile.toml --var capture={capture_run_id} actor",
            actor_source.revision
        )),
    }
}
