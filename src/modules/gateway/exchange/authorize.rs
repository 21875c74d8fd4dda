//! Deciding a request for the server, which is started first if the session can see what it asks for.

use std::sync::Arc;

use super::call::Authorized;
use super::flow::{Client, Flow};
use super::review::not_found;
use crate::domain::text::is_plain_name;
use crate::domain::{Code, Refusal};
use crate::engine::Action;
use crate::modules::gateway::request::Completed::Prompt;
use crate::modules::gateway::{
    Completion, Forward, Listing, PROMPT, TOOL, Upstream, mirrors, named,
};
use crate::policy::Rule;
use crate::protocol::number::HEADER_MISMATCH;
use crate::server::mcp::Failure;

impl Flow {
    pub async fn authorize(&self, request: Upstream) -> Result<Authorized, Failure> {
        let Client { server, context, .. } = &self.client;
        let target = server.settings.name.as_str();
        let callable = match &request {
            Upstream::Call(kind, name, _) => Some((*kind, name.as_str())),
            Upstream::Complete(Completion { of: Prompt(name), .. }) => Some((PROMPT, &**name)),
            _ => None,
        };
        let kind = callable.map(|(kind, _)| kind);
        let is_pinned = server.pinned.as_ref().zip(callable).map(|(pinned, (kind, name))| {
            let listing = if kind == TOOL { Listing::Tools } else { Listing::Prompts };
            pinned.definition(listing, name).is_some()
        });
        if is_pinned == Some(false) {
            let unpinned = Refusal::new(Code::Denied, "It is not in the lock.");
            context.refuse(target, request.method(), unpinned);
            return Err(not_found(kind, self.protocol));
        }
        let is_visible = match callable {
            Some((kind, name)) => server.lists(&context.authority(), &named(target, kind, name)),
            None => context.authority().allows(&request.to_request(target)),
        };

        // The server starts before the decision, so that the decision is made just before the
        // request is sent. What a session cannot see starts no server.
        let start = || async {
            let instance = self.client.instance()?;
            Ok::<_, Refusal>((instance.live().await?, instance))
        };
        let mut running = if is_visible { Some(start().await) } else { None };

        let mut is_known_tool = false;
        if let Upstream::Call(TOOL, name, arguments) = &request {
            let live = running.iter().flatten().next();
            let tool = live.and_then(|(live, _)| live.description.tool(name));
            let mirrored = self.mirrored.as_ref().filter(|_| tool.is_some());
            if mirrored.is_some_and(|headers| !mirrors::agree(headers, tool, arguments.json())) {
                let message = "Each Mcp-Param header must agree with its argument.";
                return Err(Failure::Numbered(HEADER_MISMATCH, Refusal::invalid(message)));
            }
            let is_listed = tool.is_some() || is_pinned == Some(true);
            let names_it =
                |rule: &Rule| rule.patterns(TOOL).iter().any(|(it, _)| it.get_ref() == name);
            let is_in_rules =
                || context.authority().role.candidates(&named(target, TOOL, &**name)).any(names_it);
            is_known_tool = is_plain_name(name) && (is_listed || is_in_rules());
        }

        let is_tool_call = matches!(request, Upstream::Call(TOOL, ..));
        if let Upstream::Call(_, _, arguments) = &request {
            context.note_arguments(|name| arguments.json().get(name).map(Into::into));
        }
        let action = Forward { settings: Arc::clone(&server.settings), request, is_known_tool };
        let (must_ask, action) = match running {
            Some(Ok(_)) => context.must_ask_about(self.size, action).await,
            _ => (false, action),
        };
        if must_ask {
            let approved =
                context.await_approval(action.shown(), self.notifications.closed()).await;
            approved
                .map_err(|it| if is_tool_call { Failure::ForTheModel(it) } else { it.into() })?;
            // The server may have been restarted meanwhile.
            running = Some(start().await);
        }
        let (running, down) = match running.transpose() {
            Ok(running) => (running, None),
            Err(down) => (None, Some(down)),
        };
        let (own, protocol) = (context.clone(), self.protocol);
        let decide = move || {
            // Nothing can be sent, so no rate is charged. If the rules refuse it too, they say so.
            if let Some(down) = down.filter(|_| own.authority().allows(&action.request())) {
                let name = action.audit_name().unwrap_or_default();
                return Err(own.refuse(&action.settings.name, name, down).into());
            }
            own.authorize(action).map_err(|refusal| match refusal.code {
                Code::Denied if !is_visible => not_found(kind, protocol),
                Code::Denied | Code::RateLimited if is_tool_call => Failure::ForTheModel(refusal),
                _ => refusal.into(),
            })
        };
        let permit = context.share().judge(self.size, decide).await?;
        let (live, instance) = running.ok_or_else(|| not_found(kind, self.protocol))?;
        Ok(Authorized { permit: permit.into(), instance, live })
    }
}
