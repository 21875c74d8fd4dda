//! What `[network]` and `[apis]` come to.

use std::sync::{Arc, Once};

use super::api::{Api, Placeholders};
use super::apis::CurrentApis;
use super::authority::Authority;
use super::egress::Egress;
use super::settings::{FenceMode, Settings};
use crate::domain::HostPort;
use crate::policy::Role;

pub struct Network {
    /// Without `[network]` there is no proxy and no fence, only `/api/`.
    pub(super) settings: Option<Settings>,
    pub(super) apis: CurrentApis,
    /// The hosts of the APIs at the start. Clients trust the authority for no others.
    pub(super) first_hosts: Vec<HostPort>,
    pub(super) authority: Authority,
    pub(super) placeholders: Placeholders,
    pub(super) egress: Arc<Egress>,
    pub(super) untrusted_warning: Once,
}

impl Network {
    pub fn requires_fence(&self) -> bool {
        self.settings.as_ref().is_some_and(|it| it.fence == FenceMode::Required)
    }

    pub(super) fn apis_at(&self, to: &HostPort) -> impl Iterator<Item = Arc<Api>> + use<> {
        Vec::from_iter(self.apis.get().iter().filter(|api| api.remote.host == *to).cloned())
            .into_iter()
    }

    /// Chooses among the APIs of one host: one that the role may use, and then the longest prefix.
    pub(super) fn api_for(&self, to: &HostPort, path: &str, role: &Role) -> Option<Arc<Api>> {
        let rank = |api: &Arc<Api>| {
            (
                !api.covers(path),
                !role.has_allow_for(&api.name),
                usize::MAX - api.remote.prefix.len(),
            )
        };
        self.apis_at(to).min_by_key(rank)
    }
}
