//! One client's request, from its parsing to its outcome.

mod authorize;
mod call;
mod flow;
mod forward;
mod input;
mod listen;
mod paused;
mod review;
mod rounds;

pub use flow::{CallResult, Client, Flow};
pub use paused::PausedCalls;

use super::request::Upstream::{List, Subscribe};
use super::{Request, versions};
use crate::domain::{Code, Refusal};
use crate::protocol::number::METHOD_NOT_FOUND;
use crate::server::mcp::{Failure, Outcome};

pub async fn handle(flow: &Flow, request: Result<Option<Request>, Refusal>) -> CallResult {
    let (client, settings) = (&flow.client, flow.settings());
    let profile = settings.profile.as_ref();
    profile.map_or(Ok(()), |profile| profile.admit(client.session().vars()))?;
    let Some(request) = request? else {
        let message = "This method is not carried. The server's capabilities show which are.";
        return Err(Failure::Numbered(METHOD_NOT_FOUND, Refusal::new(Code::Unsupported, message)));
    };
    match request {
        Request::Describe(version) => {
            let method = if version.is_some() { "initialize" } else { "server/discover" };
            let (_permit, instance) = (client.authorize(method)?, client.instance()?);
            let live = instance.live().await?;
            // A profiled server's client may insist on the server's own version.
            let own = profile.map(|_| live.description.version);
            let version = version.as_deref().map(|asked| own.unwrap_or(asked));
            Ok(Outcome::result(versions::describe(&live.description, &settings.name, version)))
        }
        Request::Ping => {
            drop(client.authorize("ping")?);
            Ok(client.server.check_not_given_up().map(|()| Outcome::empty())?)
        }
        // These are boxed, or every call would carry their size.
        Request::Listen { lists, uris } => Box::pin(flow.listen(lists, uris)).await,
        Request::Unsubscribe(uri) => flow.unsubscribe(&uri).await,
        Request::Upstream(Subscribe(uri)) => Box::pin(flow.subscribe(uri, &client.key)).await,
        Request::Upstream(List(_, Some(_))) if profile.is_some() => {
            Err(Refusal::invalid("This server's lists have no cursors.").into())
        }
        Request::Upstream(request) => flow.forward(request).await,
    }
}
