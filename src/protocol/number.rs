//! The `code` of a JSON-RPC error.

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
/// Only in the protocol versions with a handshake, as is the next.
pub const RESOURCE_NOT_FOUND: i64 = -32002;
pub const ELICITATION_REQUIRED: i64 = -32042;
pub const HEADER_MISMATCH: i64 = -32020;
pub const MISSING_CAPABILITY: i64 = -32021;
pub const UNSUPPORTED_VERSION: i64 = -32022;
/// Our own, outside the range that JSON-RPC and MCP reserve.
pub const REFUSED: i64 = -31000;
