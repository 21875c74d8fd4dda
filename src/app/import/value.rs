//! A client's string, split into plain text and the references that the client would expand.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::client::{Client, Origin};
use crate::os::files;

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// A variable, and what stands in for it if the file says.
    Variable(String, Option<String>),
    File(PathBuf),
}

pub type Pieces = Vec<Piece>;

pub struct Expander<'a> {
    pub origin: &'a Origin,
    /// What only the client can work out, such as an input. It hands each over in a variable of this name.
    pub handed: BTreeMap<String, String>,
}

pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl Expander<'_> {
    pub fn split(&mut self, mut rest: &str) -> Pieces {
        let opener = match self.origin.client {
            Client::ClaudeDesktop | Client::Codex => return vec![Piece::Text(rest.into())],
            Client::OpenCode => "{",
            Client::ClaudeCode | Client::Cursor | Client::VsCode => "${",
        };
        let mut pieces = Vec::new();
        let mut push = |piece| match (pieces.last_mut(), piece) {
            (Some(Piece::Text(text)), Piece::Text(more)) => text.push_str(&more),
            (_, Piece::Text(text)) if text.is_empty() => {}
            (_, piece) => pieces.push(piece),
        };
        while let Some((before, after)) = rest.split_once(opener) {
            push(Piece::Text(before.into()));
            let end = after
                .find(['{', '}'])
                .and_then(|at| Some((after.get(..at)?, after.get(at..)?.strip_prefix('}')?)));
            let (piece, later) = end
                .and_then(|(inside, later)| Some((self.reference(inside)?, later)))
                .unwrap_or((Piece::Text(opener.into()), after));
            push(piece);
            rest = later;
        }
        push(Piece::Text(rest.into()));
        if pieces.is_empty() { vec![Piece::Text(String::new())] } else { pieces }
    }

    /// Returns `None` for what the client leaves as text.
    fn reference(&mut self, inside: &str) -> Option<Piece> {
        let variable = |name: &str, default: Option<&str>| {
            is_variable_name(name).then(|| Piece::Variable(name.into(), default.map(Into::into)))
        };
        let project = || self.origin.project().and_then(|it| it.to_str());
        match (self.origin.client, inside.split_once(':')) {
            (Client::ClaudeCode, None) => variable(inside, None),
            (Client::ClaudeCode, Some((name, rest))) => {
                variable(name, Some(rest.strip_prefix('-')?))
            }
            (_, Some(("env", name))) => variable(name, None),
            (Client::OpenCode, Some(("file", path))) => {
                Some(Piece::File(files::resolve(self.origin.folder(), path.as_ref())))
            }
            (Client::OpenCode, _) => None,
            _ if inside == "userHome" => {
                variable(if cfg!(windows) { "USERPROFILE" } else { "HOME" }, None)
            }
            _ if ["pathSeparator", "/"].contains(&inside) => {
                Some(Piece::Text(std::path::MAIN_SEPARATOR.into()))
            }
            _ if inside == "workspaceFolder"
                && let Some(folder) = project() =>
            {
                Some(Piece::Text(folder.into()))
            }
            _ => {
                let plain =
                    |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
                let (mut name, written) =
                    (String::from_iter(inside.chars().map(plain)), format!("${{{inside}}}"));
                while self.handed.get(&name).is_some_and(|other| *other != written) {
                    name.push('_');
                }
                self.handed.insert(name.clone(), written);
                variable(&name, None)
            }
        }
    }
}
