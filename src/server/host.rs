//! What a module is built from, and what it registers.

use std::sync::{Arc, OnceLock};
use std::{ffi::OsString, io};

use http::Extensions;
use secrecy::zeroize::Zeroizing;
use tokio::process::Command;
use toml::Spanned;

use super::{redactor::has_ordinary_word, secrets::Secrets};
use crate::domain::text::MIN_SECRET_LEN;
use crate::engine::Verifier;
use crate::policy::{Diagnostic, Diagnostics, Document, Limits, Roles, SecretSource};
use crate::protocol::{budget::Budget, dial::Dialer};
use crate::relay::Relay;
use crate::sandbox::plan::{Isolation, ProgramPaths};
use crate::sandbox::{Sandbox, confine::FenceLink};
use crate::telemetry::Registry;
use crate::vault::{HOLDS_THE_KEY, Vault};

pub struct Host<'a> {
    /// The tables of all modules.
    pub tables: &'a Document<'a>,
    pub roles: &'a Roles,
    pub limits: Limits,
    /// Whatever a module holds of a request or a reply is charged to it.
    pub budget: Arc<Budget>,
    /// The way to other machines.
    pub dialer: Dialer,
    pub metrics: &'a Registry,
    pub diagnostics: &'a mut Diagnostics,
    /// An upstream checks each permit with it before it sends.
    pub verifier: Verifier,
    pub vault: Option<Arc<Vault>>,
    pub relay: Option<Arc<Relay>>,
    pub secrets: Arc<Secrets>,
    pub launcher: Launcher,
    /// The programs that modules will start, so that the protection level covers them.
    pub programs: Vec<Program>,
    /// Values that are meant for one module, by type: from `app`, or from an earlier module.
    pub handles: Extensions,
}

pub struct Program {
    pub name: String,
    pub paths: ProgramPaths,
    /// The secrets that it is given.
    pub secrets: Vec<SecretSource>,
}

/// Puts a command under the policy's confinement, which is settled once all modules are built.
#[derive(Clone, Default)]
pub struct Launcher {
    sandbox: Arc<OnceLock<Option<Arc<Sandbox>>>>,
    temporary_folder: Arc<OnceLock<OsString>>,
    /// It comes from a reload, and hides more than the last one did, so what runs must start again.
    pub is_stricter: bool,
}

impl Launcher {
    pub fn for_reload(is_stricter: bool) -> Self {
        Self { is_stricter, ..Self::default() }
    }

    /// Gives this as `TMPDIR` to each program that has none. Only the first call counts.
    pub fn use_temporary_folder(&self, folder: OsString) {
        self.temporary_folder.get_or_init(|| folder);
    }

    /// With `None`, programs run as they are. Only the first call counts.
    pub fn settle(&self, sandbox: Option<Arc<Sandbox>>) {
        self.sandbox.get_or_init(|| sandbox);
    }

    /// Set the command's streams afterwards.
    pub fn wrap(
        &self,
        mut command: Command,
        isolation: Isolation,
    ) -> io::Result<(Command, Option<FenceLink>)> {
        let has_own = command.as_std().get_envs().any(|(name, _)| name == "TMPDIR");
        command.envs(
            self.temporary_folder.get().filter(|_| !has_own).map(|folder| ("TMPDIR", folder)),
        );
        match self
            .sandbox
            .get()
            .ok_or_else(|| io::Error::other("it cannot be confined as required"))?
        {
            Some(sandbox) => sandbox.wrap(command, isolation),
            None => Ok((command, None)),
        }
    }
}

impl Host<'_> {
    /// Reads a secret and registers it, which hides its file, drops its variable, and redacts it
    /// from every reply. Returns `None` if it is optional and absent.
    pub fn secret(
        &mut self,
        place: &Spanned<SecretSource>,
    ) -> Result<Option<Zeroizing<String>>, Diagnostic> {
        let Some(value) = self.setting(place)? else { return Ok(None) };
        if value.len() < MIN_SECRET_LEN {
            let message = "this is too short to be removed from replies; if it is no secret, add `public = true`";
            self.diagnostics.push(Diagnostic::at(place, message).warning());
        } else if has_ordinary_word(&value) {
            let message = "a credential here is an ordinary word: it can be guessed, and results that hold that word may lose it; use a random one";
            self.diagnostics.push(Diagnostic::at(place, message).warning());
        }
        let source =
            Spanned::new(place.span(), place.get_ref().clone().resolved(self.tables.source()));
        self.diagnostics.extend(SecretSource::exposure(&source));
        self.secrets.register(source.into_inner(), &value);
        Ok(Some(value))
    }

    /// Reads a value that is no secret from its file or variable.
    pub fn setting(
        &self,
        place: &Spanned<SecretSource>,
    ) -> Result<Option<Zeroizing<String>>, Diagnostic> {
        let source = place.get_ref().clone().resolved(self.tables.source());
        let text = source.read_unregistered().map_err(|why| Diagnostic::at(place, why))?;
        let text = text.map(|text| Zeroizing::new(text.trim().to_owned()));
        match text.as_ref().is_some_and(|text| self.secrets.key_appears_in(text.as_bytes())) {
            true => Err(Diagnostic::at(place, HOLDS_THE_KEY)),
            false => Ok(text),
        }
    }

    /// Takes a handle, so that no later module can have it.
    pub fn take<T: Send + Sync + 'static>(&mut self) -> Result<T, Diagnostic> {
        let missing =
            || Diagnostic::new(None, format!("no {} was provided", std::any::type_name::<T>()));
        self.handles.remove().ok_or_else(missing)
    }
}
