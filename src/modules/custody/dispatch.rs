//! From a tool's name to its code.

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::arguments::Arguments;
use super::call::Call;
use super::relay_client::RelayClient;
use super::state::Custody;
use super::tools::*;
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

    /// A handle would tell a person nothing, so each attachment is shown by its name, size and digest.
    fn describe(&self, call: &ToolCall) -> Value {
        let mut shown = call.arguments.clone();
        for handle in
            shown.get_mut("attachments").and_then(Value::as_array_mut).into_iter().flatten()
        {
            let found =
                self.files.find(call.context.session(), &[handle.as_str().unwrap_or_default()]);
            found.iter().flatten().for_each(|file| *handle = file.describe());
        }
        shown.into()
    }

    fn call<'a>(&'a self, call: &'a ToolCall) -> BoxFuture<'a, Result<Value, Refusal>> {
        Box::pin(dispatch(self, call))
    }
}

async fn dispatch(custody: &Custody, call: &ToolCall) -> Result<Value, Refusal> {
    let unknown = || Refusal::new(Code::Unsupported, "No such tool.");
    let tool = custody.tools.iter().find(|tool| tool.name == call.tool).ok_or_else(unknown)?;
    call.context.caller().check_may_act(os::now())?;
    let given = Arguments::of(call, tool, custody.relay.max_frame())?;
    let relay = &RelayClient::new(custody, &call.context, call.tool, &call.abandoned);
    let call = Call { custody, context: &call.context, relay, given };
    let mut result = match tool.name {
        SEND_MESSAGE => call.send_message().await,
        EDIT_MESSAGE => call.edit_message().await,
        DELETE_MESSAGE => call.delete_message().await,
        ADD_REACTION => call.add_reaction().await,
        REMOVE_REACTION => call.remove_reaction().await,
        GET_MESSAGES => call.get_messages().await,
        GET_THREAD => call.get_thread().await,
        GET_FEED => call.get_feed().await,
        SEARCH_MESSAGES => call.search_messages().await,
        LIST_CHANNELS => call.list_channels().await,
        LIST_CHANNEL_MEMBERS => call.list_channel_members().await,
        GET_USERS => call.get_users().await,
        GET_REACTIONS => call.get_reactions().await,
        SEND_DIFF => call.send_diff().await,
        MESSAGE_OWNER => call.message_owner().await,
        GET_CANVAS => call.get_canvas().await,
        SET_CANVAS => call.set_canvas().await,
        UPLOAD_FILE => call.upload_file().await,
        GET_ATTACHMENT => call.get_attachment().await,
        GET_MEMORY => call.get_memory().await,
        SET_MEMORY => call.set_memory().await,
        LIST_MEMORY => call.list_memory().await,
        _ => Err(unknown()),
    }?;
    remove_nulls(&mut result);
    Ok(result)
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
