//! Arguments that a tool's schema has repeated in `Mcp-Param-*` headers.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::protocol::Json;
use crate::protocol::mcp::{decode_header, encode_header};

/// A header that a schema names, and the argument that it repeats, if that was given.
type Mirror<'a> = (HeaderName, Option<Json<'a>>);

fn collect<'a>(schema: Option<Json<'_>>, arguments: Option<Json<'a>>, all: &mut Vec<Mirror<'a>>) {
    let properties = schema.and_then(|schema| schema.get("properties"));
    let is_mirrored = |(_, property): &(_, Json<'_>)| property.text().contains("x-mcp-header");
    for (name, property) in properties.into_iter().flat_map(Json::members).filter(is_mirrored) {
        let value = arguments.and_then(|given| given.get(&name)).filter(|it| !it.is_null());
        let suffix = property.string("x-mcp-header");
        let header = suffix.and_then(|suffix| format!("mcp-param-{suffix}").parse().ok());
        all.extend(header.map(|header| (header, value)));
        collect(Some(property), value, all);
    }
}

fn of_tool<'a>(tool: Option<Json<'_>>, arguments: Option<Json<'a>>) -> Vec<Mirror<'a>> {
    let mut all = Vec::new();
    collect(tool.and_then(|tool| tool.get("inputSchema")), arguments, &mut all);
    all
}

fn spell(value: Json<'_>) -> Cow<'_, str> {
    value.as_str().unwrap_or(value.text().into())
}

pub fn headers(
    tool: Option<Json<'_>>,
    arguments: Option<Json<'_>>,
) -> Vec<(HeaderName, HeaderValue)> {
    let encode = |(name, value): (_, Option<_>)| Some((name, encode_header(&spell(value?))?));
    of_tool(tool, arguments).into_iter().filter_map(encode).collect()
}

pub fn agree(headers: &HeaderMap, tool: Option<Json<'_>>, arguments: Json<'_>) -> bool {
    of_tool(tool, Some(arguments)).into_iter().all(|(name, value)| {
        let sent: Vec<Option<String>> = headers.get_all(name).iter().map(decode_header).collect();
        match (sent.as_slice(), value) {
            ([], None) => true,
            ([Some(sent)], Some(value)) if let Some(number) = value.as_number() => {
                sent.parse::<f64>().is_ok_and(|sent| number.parse() == Ok(sent))
            }
            ([Some(sent)], Some(value)) => *sent == spell(value),
            _ => false,
        }
    })
}
