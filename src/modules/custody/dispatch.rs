//! From a tool's name to its code.

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::arguments::Arguments;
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
        Box::pin(self.carry_out(call))
    }
}

impl Custody {
    async fn carry_out(&self, call: &ToolCall) -> Result<Value, Refusal> {
        let unknown = || Refusal::new(Code::Unsupported, "No such tool.");
        let tool = self.tools.iter().find(|tool| tool.name == call.tool).ok_or_else(unknown)?;
        call.context.caller().check_may_act(os::now())?;
        let given = &Arguments::of(call, tool, self.relay.max_frame())?;
        let relay = &RelayClient::new(self, &call.context, call.tool, &call.abandoned);
        let mut result = match call.tool {
            tools::SEND_MESSAGE => self.send_message(relay, given).await,
            tools::EDIT_MESSAGE => self.edit_message(relay, given).await,
            tools::DELETE_MESSAGE => self.delete_message(relay, given).await,
            tools::ADD_REACTION => self.add_reaction(relay, given).await,
            tools::REMOVE_REACTION => self.remove_reaction(relay, given).await,
            tools::GET_MESSAGES => self.get_messages(relay, given).await,
            tools::GET_THREAD => self.get_thread(relay, given).await,
            tools::GET_FEED => self.get_feed(relay, given).await,
            tools::SEARCH_MESSAGES => self.search_messages(relay, given).await,
            tools::LIST_CHANNELS => self.list_channels(relay).await,
            tools::LIST_CHANNEL_MEMBERS => self.list_channel_members(relay, given).await,
            tools::GET_USERS => self.get_users(relay, given).await,
            tools::GET_MEMORY => self.get_memory(relay, given).await,
            tools::SET_MEMORY => self.set_memory(relay, given).await,
            tools::LIST_MEMORY => self.list_memory(relay).await,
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
