//! Arguments that a tool's schema has repeated in `Mcp-Param-*` headers.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::protocol::mcp::{decode_header, encode_header};
use crate::protocol::{Json, Object};

/// A header that a schema names, and the argument that it repeats, if that was given.
type Mirror<'a> = (HeaderName, Option<&'a Json>);

fn collect<'a>(schema: Option<&Json>, arguments: Option<&'a Object>, all: &mut Vec<Mirror<'a>>) {
    let properties = schema.and_then(|schema| schema.get("properties")?.as_object());
    for (name, property) in properties.into_iter().flatten() {
        let value = arguments.and_then(|given| given.get(name)).filter(|v| **v != Json::Null);
        let suffix = property.get("x-mcp-header").and_then(Json::as_str);
        let header = suffix.and_then(|suffix| format!("mcp-param-{suffix}").parse().ok());
        all.extend(header.map(|header| (header, value)));
        collect(Some(property), value.and_then(Json::as_object), all);
    }
}

fn of_tool<'a>(tool: Option<&Json>, arguments: Option<&'a Object>) -> Vec<Mirror<'a>> {
    let mut all = Vec::new();
    collect(tool.and_then(|tool| tool.get("inputSchema")), arguments, &mut all);
    all
}

fn spell(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn headers(tool: Option<&Json>, arguments: Option<&Object>) -> Vec<(HeaderName, HeaderValue)> {
    let encode = |(name, value): (_, Option<_>)| Some((name, encode_header(&spell(value?))?));
    of_tool(tool, arguments).into_iter().filter_map(encode).collect()
}

pub fn agree(headers: &HeaderMap, tool: Option<&Json>, arguments: &Object) -> bool {
    of_tool(tool, Some(arguments)).into_iter().all(|(name, value)| {
        let sent: Vec<Option<String>> = headers.get_all(name).iter().map(decode_header).collect();
        match (sent.as_slice(), value) {
            ([], None) => true,
            ([Some(sent)], Some(Json::Number(number))) => {
                sent.parse::<f64>().is_ok_and(|sent| number.parse() == Ok(sent))
            }
            ([Some(sent)], Some(value)) => *sent == spell(value),
            _ => false,
        }
    })
}
