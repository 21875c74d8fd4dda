//! From a tool's name to its code.

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::arguments::Arguments;
use super::call::Call;
use super::relay_client::RelayClient;
use super::state::Custody;
use super::tools;
use crate::domain::{Code, Refusal};
use crate::os;
use crate::policy::TargetSchema;
use crate::server::mcp::{Tool, ToolCall, Tools};

impl Tools for Custody {
    fn schema(&self) -> &TargetSchema {
        &self.schema
    }

    fn all(&self) -> &[Tool] {
        &self.tools
    }

    fn call<'a>(&'a self, call: &'a ToolCall) -> BoxFuture<'a, Result<Value, Refusal>> {
        Box::pin(self.dispatch(call))
    }
}

impl Custody {
    async fn dispatch(&self, call: &ToolCall) -> Result<Value, Refusal> {
        let unknown = || Refusal::new(Code::Unsupported, "No such tool.");
        let tool = self.tools.iter().find(|tool| tool.name == call.tool).ok_or_else(unknown)?;
        call.context.caller().check_may_act(os::now())?;
        let given = Arguments::of(call, tool, self.relay.max_frame())?;
        let relay = &RelayClient::new(self, &call.context, call.tool, &call.abandoned);
        let call = Call { custody: self, context: &call.context, relay, given };
        let mut result = match tool.name {
            tools::SEND_MESSAGE => call.send_message().await,
            tools::EDIT_MESSAGE => call.edit_message().await,
            tools::DELETE_MESSAGE => call.delete_message().await,
            tools::ADD_REACTION => call.add_reaction().await,
            tools::REMOVE_REACTION => call.remove_reaction().await,
            tools::GET_MESSAGES => call.get_messages().await,
            tools::GET_THREAD => call.get_thread().await,
            tools::GET_FEED => call.get_feed().await,
            tools::SEARCH_MESSAGES => call.search_messages().await,
            tools::LIST_CHANNELS => call.list_channels().await,
            tools::LIST_CHANNEL_MEMBERS => call.list_channel_members().await,
            tools::GET_USERS => call.get_users().await,
            tools::GET_MEMORY => call.get_memory().await,
            tools::SET_MEMORY => call.set_memory().await,
            tools::LIST_MEMORY => call.list_memory().await,
            _ => Err(unknown()),
        }?;
        remove_nulls(&mut result);
        Ok(result)
    }
}

fn remove_nulls(result: &mut Value) {
    match result {
        Value::Object(members) => {
            members.retain(|_, value| !value.is_null());
            members.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}
