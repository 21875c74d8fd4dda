//! Which servers have the Actor's profile, and what each is bound to. Rules are read after this,
//! since the profile is their ceiling.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::Spanned;

use super::{Actor, GuestSpec, HostSpec, PROFILE};
use crate::domain::Period;
use crate::modules::gateway::pin::Pinned;
use crate::modules::gateway::{Endpoint, Preset, Settings};
use crate::os::{self, files};
use crate::policy::{Diagnostic, Diagnostics, Table};

const CAPTURE_ROOT: &str = "LBA_CAPTURE_ROOT";
const BELOW_EDITOR_DATA: [&str; 4] =
    ["User", "globalStorage", "svelderrainruiz.labview-benchmark-actor", "captures"];

#[derive(Default)]
pub struct Plan {
    pub guest: Option<GuestSpec>,
    /// Nothing for one whose part of this has an error.
    pub servers: BTreeMap<String, Option<Planned>>,
}

pub struct Planned {
    pub actor: Arc<Actor>,
    pub host: Option<HostSpec>,
    capture_root: Option<String>,
    span: Range<usize>,
}

impl Plan {
    pub fn read(
        servers: Option<Table<'_>>,
        link: Option<Table<'_>>,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let guest = link.and_then(|table| diagnostics.ok(GuestSpec::read(table)));
        let mut plan = Self { guest, servers: BTreeMap::new() };
        for (name, table) in servers.and_then(|table| table.into_named().ok()).unwrap_or_default() {
            let guest = plan.guest.as_ref().filter(|guest| *guest.server() == name);
            if let Some(planned) = Planned::read(table, guest).transpose() {
                plan.servers.insert(name.into_inner(), diagnostics.ok(planned));
            }
        }
        if let Some(name) = plan.guest.as_ref().map(GuestSpec::server) {
            let is_linked =
                |planned: &Option<Planned>| planned.as_ref().is_some_and(|one| one.host.is_some());
            if plan.servers.get(name.get_ref()).is_none_or(is_linked) {
                let message = format!(
                    r#"this must name a server with a `command` and profile = "{PROFILE}""#
                );
                diagnostics.push(Diagnostic::at(name, message));
            }
        }
        plan
    }
}

impl Planned {
    fn read(mut table: Table<'_>, guest: Option<&GuestSpec>) -> Result<Option<Self>, Diagnostic> {
        let policy = table.source();
        let [profile, host, data_folder] = Preset::KEYS.map(|key| table.take(key));
        let Some(profile) = profile.map(Table::decode::<Spanned<String>>).transpose()? else {
            let needs = |table: Table<'_>| {
                Diagnostic::new(Some(table.span()), format!(r#"this needs profile = "{PROFILE}""#))
            };
            return host.or(data_folder).map(needs).map_or(Ok(None), Err);
        };
        if profile.get_ref() != PROFILE {
            return Err(Diagnostic::unknown("profile", &profile, [PROFILE]));
        }
        if let Some(root) = table.take("env").and_then(|mut env| env.take(CAPTURE_ROOT)) {
            return Err(Diagnostic::new(Some(root.span()), "the profile sets this")
                .help("for another edition of VS Code, give its folder as `user_data_dir`"));
        }
        let host = host.map(HostSpec::read).transpose()?;
        let given = data_folder
            .map(Table::decode::<PathBuf>)
            .transpose()?
            .map(|folder| policy.resolve(&folder));
        let root = given
            .or_else(os::editor_data_folder)
            .map(|data| BELOW_EDITOR_DATA.iter().fold(data, |up, name| up.join(name)));
        let capture_root = match root.and_then(|root| root.into_os_string().into_string().ok()) {
            None if host.is_none() => {
                return Err(Diagnostic::at(&profile, "cannot tell where VS Code keeps its data")
                    .help("set `user_data_dir`"));
            }
            root => root,
        };
        let binding = host.as_ref().map(|host| &host.binding).or(guest.map(|guest| &guest.binding));
        Ok(Some(Self {
            actor: Arc::new(Actor::new(binding.cloned())),
            host,
            capture_root,
            span: table.take("command").map_or(profile.span(), |command| command.span()),
        }))
    }

    pub fn preset(&self) -> Preset {
        let is_linked = self.host.is_some();
        Preset {
            profile: Arc::clone(&self.actor) as _,
            is_linked,
            environment: self
                .capture_root
                .iter()
                .map(|root| (CAPTURE_ROOT.to_owned(), root.clone()))
                .collect(),
            // Longer than the Actor's slowest tool, and on the host longer than on the guest.
            timeout: Period::seconds(if is_linked { 40 } else { 35 }),
            // The largest frame, in base64, is 11,184,812 bytes.
            max_response: 12 << 20,
            max_uri: 2048,
        }
    }

    /// The guest runs nothing but the entry that was pinned.
    pub fn check_entry(
        &self,
        settings: &Settings,
        pinned: Option<&Pinned>,
    ) -> Result<(), Diagnostic> {
        let Endpoint::Child(launch) = &settings.endpoint else { return Ok(()) };
        let real = |path: &Path| {
            files::resolve(&settings.folder, path).canonicalize().ok().filter(|path| path.is_file())
        };
        let covered: HashSet<_> = pinned
            .into_iter()
            .flat_map(Pinned::files)
            .filter_map(|file| real(file.as_ref()))
            .collect();
        let given: Vec<_> =
            launch.arguments.iter().filter_map(|word| real(word.as_ref())).collect();
        let entries =
            if given.is_empty() { real(&launch.program).into_iter().collect() } else { given };
        let help = match (entries.iter().all(|entry| covered.contains(entry)), entries.is_empty()) {
            (true, false) => return Ok(()),
            (_, true) => {
                "no file is there; after an update of the Actor, change its folder here and in `pin`"
            }
            _ => r#"list each file that it names in pin = { files = […] }"#,
        };
        let message = "this profile runs only an entry that exists and is pinned";
        Err(Diagnostic::new(Some(self.span.clone()), message)
            .help(format!("{help}, then run `{}`", settings.pin_command())))
    }
}
