//! What must hold of each parser that we wrote, whatever its input. A finding becomes a seed, and
//! the suite runs the seeds.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use keystile::engine::Authority;
use keystile::modules::acp::{Launch, Rewriter};
use keystile::modules::capture::{png, virtualbox};
use keystile::modules::gateway::{RESOURCE, SELECTORS, expand_template, target_schema};
use keystile::modules::network::{CommandList, Hello, HelloReader};
use keystile::policy::{Attribute, Catalog, Diagnostics, Document, Policy, Request, Source};
use keystile::protocol::{
    JsonBuf, Members, Message, Object, parse_strict, quote, salvage_id, salvage_last_id, tokens,
};
use serde_json::Value;

pub struct Parser {
    pub name: &'static str,
    /// Whether the input was accepted. It panics on a fault.
    pub check: fn(&[u8]) -> bool,
    /// The first is accepted.
    pub seeds: &'static [&'static [u8]],
}

const CHANNEL: &str = "3f0c1a52-7b1e-4c55-9d0a-6e2f8b7c4d11";

pub static PARSERS: [Parser; 7] = [
    Parser {
        name: "jsonrpc",
        check: json_rpc,
        seeds: &[br#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a\u00e9\n","arguments":{"n":[-1.50e3,true,null]}}}"#],
    },
    Parser {
        name: "uri",
        check: uri,
        seeds: &[b"file:///srv/mine/**\0file:///srv/mine/a%20b.md", b"notes://{book}/page/{n:int}?x={s:segment}\0notes://{a}/page{/b*}{?a,b}"],
    },
    Parser {
        name: "prompt",
        check: prompt,
        seeds: &[
            b"[Base]\n## Buzz CLI\n`buzz messages get --channel <UUID>`\n\n## More\n\n[System]\nHi\n\n[Agent Memory \xe2\x80\x94 core]\n`buzz mem set`\n\n\
            [Context]\nScope: channel\nChannel: a (#3f0c1a52-7b1e-4c55-9d0a-6e2f8b7c4d11)\nHint: `--reply-to x`\n\n[Buzz event: @mention]\n\
            Event ID: abababababababababababababababababababababababababababababababab\nChannel: a (#3f0c1a52-7b1e-4c55-9d0a-6e2f8b7c4d11)\nKind: 9\n\
            Content: hi\nTags: [[\"h\",\"3f0c1a52-7b1e-4c55-9d0a-6e2f8b7c4d11\"]]",
            b"<base>\n## Buzz CLI\nx\n</base>\0<context>\nScope: dm\nChannel: a (#3f0c1a52-7b1e-4c55-9d0a-6e2f8b7c4d11)\n</context>\0\
            <buzz-event type=\"x\">\nEvent ID: ab\nKind: 9\nTags: [[\"e\",\"ab\",\"\",\"reply\"]]\n</buzz-event>",
            b"[Base]\nx\n\n[System: Heartbeat]\n1. `buzz feed get --types needs_action`",
        ],
    },
    Parser {
        name: "virtualbox",
        check: virtual_box,
        seeds: &[b"name=\"a\\\"b\"\nUUID=\"vm\"\nVMState=\"running\"\nnatnet1=\"nat\"\nnic1=\"nat\"\nForwarding(0)=\"link,tcp,127.0.0.1,1,,7452\"\nnic2=\"none\"\n rec_screen0\n"],
    },
    Parser { name: "png", check: picture, seeds: &[b"\x0dIHDR\0\0\0\x02\0\0\0\x03\x08\x02\0\0\0\x01IDATx\0IEND"] },
    Parser {
        name: "hello",
        check: hello,
        seeds: &[b"\x16\x03\x01\0\x49\x01\0\0\x45\x03\x03thirty-two bytes, and not random\0\0\x02\xc0\x2b\x01\0\0\x1a\
            \0\0\0\x0e\0\x0c\0\0\x09a.example\0\x0d\0\x04\0\x02\x04\x03"],
    },
    Parser {
        name: "push",
        check: push,
        seeds: &[b"0034shallow 2222222222222222222222222222222222222222\
            00700000000000000000000000000000000000000000 1111111111111111111111111111111111111111 refs/heads/a\0report-status\
            00621111111111111111111111111111111111111111 0000000000000000000000000000000000000000 refs/tags/b\n0000PACK"],
    },
];

/// What we take, another parser reads alike, and so does ours when we have rebuilt it.
fn json_rpc(input: &[u8]) -> bool {
    let _ = (salvage_id(input), salvage_last_id(input));
    let theirs = serde_json::from_slice::<Value>(input);
    if let (Ok(text), Ok(value)) = (str::from_utf8(input), &theirs) {
        let unchanged = JsonBuf::parse(text.into()).unwrap().rewrite_strings(|_| None);
        assert_eq!(&unchanged.json().to_value(), value);
        let items =
            unchanged.json().items().map(|items| JsonBuf::from_iter(items).json().to_value());
        assert_eq!(items.as_ref(), Some(value).filter(|value| value.is_array()));
        if let Some(members) = Members::parse(text) {
            assert_eq!(&members.to_json().json().to_value(), value);
        }
    }
    let Ok(ours) = parse_strict(input, 16) else { return false };
    assert_eq!(serde_json::from_str::<Value>(&ours.to_string()).unwrap(), theirs.unwrap());
    assert!(tokens::Shape::of(str::from_utf8(input).unwrap()).depth <= 16);
    let Ok(rebuilt) = Message::parse(input, 16).map(Message::into_text) else { return false };
    assert_eq!(Message::parse(rebuilt.as_bytes(), 16).map(Message::into_text).ok(), Some(rebuilt));
    true
}

/// The input is a pattern, a NUL, and a URI or a template.
fn uri(input: &[u8]) -> bool {
    let Some((pattern, asked)) = str::from_utf8(input).ok().and_then(|text| text.split_once('\0'))
    else {
        return false;
    };
    let values = Object::from([("a".into(), pattern.into()), ("b".into(), "x/y".into())]);
    let _ = expand_template(asked, &values, 4_096);
    let allows = |rules: &[(&str, &str)], ask| {
        let rule = |(effect, pattern): &(&str, &str)| {
            format!("[[roles.r.{effect}]]\ntarget = 's'\nresources = [{}]\n", quote(pattern))
        };
        let text = format!(
            "version = 1\nroles.r.vars.book = 'segment'\n{}",
            rules.iter().map(rule).collect::<String>()
        );
        let (source, mut found) = (Source::new("/none".as_ref(), text), Diagnostics::default());
        let catalog = Catalog {
            targets: vec![target_schema("s").into()],
            selectors: SELECTORS.iter().collect(),
            ..Catalog::default()
        };
        let policy = Policy::read(Document::read(&source).ok()?, &catalog, &mut found);
        let (role, vars) = (
            Arc::clone(policy.roles.select(None).ok().filter(|_| !found.has_errors())?),
            [("book".into(), "mine".into())].into(),
        );
        Some(
            Authority { role, vars: &vars }
                .allows(&Request::new("s", RESOURCE).with(RESOURCE, ask)),
        )
    };
    let _ = allows(&[("allow", pattern)], Attribute::Template(asked.into()));
    let is_allowed = allows(&[("allow", pattern)], Attribute::from(asked)) == Some(true);
    if is_allowed {
        assert_ne!(
            allows(&[("allow", pattern), ("deny", pattern)], Attribute::from(asked)),
            Some(true),
            "a `deny` missed it"
        );
    }
    if allows(&[("allow", "file:///srv/{book}/**")], Attribute::from(asked)) == Some(true) {
        let path = url::Url::parse(asked).unwrap().path().to_owned();
        assert!(path == "/srv/mine" || path.starts_with("/srv/mine/"), "it leads to {path}");
    }
    is_allowed
}

/// The input is a prompt's blocks, with a NUL between them.
fn prompt(input: &[u8]) -> bool {
    static REWRITER: LazyLock<Rewriter> =
        LazyLock::new(|| Rewriter::new(vec!["send_message", "get_messages"], &Launch::of_parent()));
    let text = String::from_utf8_lossy(input);
    REWRITER.system_prompt(&mut text.to_string());
    let mut blocks: Vec<String> = text.split('\0').map(str::to_owned).collect();
    let Some(channel) = REWRITER.turn(&mut blocks).and_then(|route| route.channel) else {
        return false;
    };
    assert!(text.to_lowercase().replace('-', "").contains(&channel.to_string().replace('-', "")));
    channel.to_string() == CHANNEL
}

fn virtual_box(input: &[u8]) -> bool {
    let report = String::from_utf8_lossy(input);
    let is_accepted = virtualbox::verify(&report, "vm", 1, virtualbox::USUAL_SOURCE).is_ok();
    assert!(
        !is_accepted
            || ["running", "127.0.0.1", "nat"].iter().all(|needed| report.contains(needed))
    );
    is_accepted
}

/// The input is chunks, each a length byte, a type and data. Their checksums are added here.
fn picture(input: &[u8]) -> bool {
    let _ = png::check(input);
    let (mut file, mut rest, mut kinds) = (b"\x89PNG\r\n\x1a\n".to_vec(), input, BTreeSet::new());
    while let Some((chunk, later)) = rest
        .split_first()
        .and_then(|(length, after)| after.split_at_checked(4 + usize::from(*length)))
    {
        file.extend(
            [&u32::from(rest[0]).to_be_bytes(), chunk, &crc32fast::hash(chunk).to_be_bytes()]
                .concat(),
        );
        kinds.insert(&chunk[..4]);
        rest = later;
    }
    file.extend(rest);
    let is_accepted = png::check(&file).is_ok();
    assert!(
        !is_accepted
            || [b"IHDR", b"IDAT", b"IEND"]
                .iter()
                .all(|kind| kinds.contains(&kind[..]) || !rest.is_empty())
    );
    assert!(!is_accepted || png::check(&file[..file.len() - 1]).is_err());
    is_accepted
}

/// A name that we find is in the input, and a hello reads the same however it is cut.
fn hello(input: &[u8]) -> bool {
    let read = |size| {
        let mut reader = HelloReader::default();
        input.chunks(size).find_map(|part| reader.feed(part))
    };
    let (whole, by_byte) = (read(input.len().max(1)), read(1));
    assert_eq!(whole == Some(Hello::NotTls), by_byte == Some(Hello::NotTls));
    assert!(whole != Some(Hello::NotTls) || !input.starts_with(&[0x16, 3]));
    let Some(Hello::Tls { name: Some(name) }) = &whole else { return false };
    let mut rest = input.iter();
    assert!(name.bytes().all(|wanted| rest.any(|byte| byte.eq_ignore_ascii_case(&wanted))));
    assert_eq!(whole, by_byte);
    true
}

/// We find the commands that a lenient server would, however the list is cut.
fn push(input: &[u8]) -> bool {
    let (mut whole, mut by_byte) = (CommandList::default(), CommandList::default());
    let outcome = whole.read(input);
    let stepwise =
        (0..=input.len()).map(|end| by_byte.read(&input[..end])).find(|it| *it != Ok(false));
    assert_eq!((outcome, &whole), (stepwise.unwrap_or(Ok(false)), &by_byte));
    if outcome != Ok(true) {
        return false;
    }
    let (mut rest, mut theirs) = (input, Vec::new());
    while let size @ 1.. = usize::from_str_radix(str::from_utf8(&rest[..4]).unwrap(), 16).unwrap() {
        let line = str::from_utf8(&rest[4..size]).unwrap().split('\0').next().unwrap();
        if let [_, new, name] = line.split_whitespace().collect::<Vec<_>>()[..] {
            theirs.push((name, new.trim_matches('0').is_empty()));
        }
        rest = &rest[size..];
    }
    assert_eq!(Vec::from_iter(whole.commands.iter().map(|it| (&*it.name, it.is_delete))), theirs);
    true
}
