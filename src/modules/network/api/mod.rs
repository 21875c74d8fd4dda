//! An API whose credential we hold. Each request is decided by itself, and rebuilt.

mod call;
mod exchange;
mod git_host;
mod git_proxy;
mod git_request;
mod placeholders;
mod push;
mod reply;
mod route;
mod settings;
mod shown;
mod websocket;

pub use exchange::{Arrival, serve};
pub use git_host::GitHost;
pub use git_proxy::GitProxy;
pub use placeholders::Placeholders;
pub use route::serve_by_name;
pub use settings::{Api, Remote, Spec};
