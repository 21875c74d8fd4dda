//! Following `initialize`, to know which version of ACP the two sides speak.

use std::cell::{Cell, RefCell};

use serde_json::Value;

use crate::protocol::number::INVALID_PARAMS;
use crate::protocol::{Json, Members};

#[derive(Default)]
pub struct Handshake {
    /// The request's id, and the same request in version 1 if it could be meant as that.
    pending: RefCell<Option<(Value, Option<String>)>>,
    is_version_2: Cell<bool>,
}

impl Handshake {
    /// Buzz's harness asks for version 2 in the words of version 1. Some agents need the number,
    /// and those that know version 2 refuse the words.
    pub fn begin(&self, id: Value, request: &Members<'_>) {
        let params = request.get("params").and_then(Members::of).unwrap_or_default();
        let is_mixed = asks_for_2(&params) && params.get("info").is_none();
        let older = is_mixed.then(|| {
            request.clone().with("params", params.with("protocolVersion", Value::from(1)))
        });
        self.pending.replace(Some((id, older.map(|it| it.to_json().to_string()))));
    }

    /// Takes any response of the agent's. Returns a request to send it in place of passing that on.
    pub fn handle_response(&self, id: &Value, response: &Members<'_>) -> Option<String> {
        let (_, older) = self.pending.borrow_mut().take_if(|(asked, _)| asked == id)?;
        let result = response.get("result").and_then(Members::of).unwrap_or_default();
        self.is_version_2.set(asks_for_2(&result) && result.get("info").is_some());
        let code = response.get("error")?.get("code")?.text().parse();
        older.filter(|_| code == Ok(INVALID_PARAMS))
    }

    /// Whether the agent has agreed to version 2, and answered in its words.
    pub fn is_version_2(&self) -> bool {
        self.is_version_2.get()
    }
}

fn asks_for_2(members: &Members<'_>) -> bool {
    members.get("protocolVersion").map(Json::text).and_then(|it| it.parse::<u32>().ok()) >= Some(2)
}
