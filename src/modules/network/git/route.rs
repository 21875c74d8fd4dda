//! Which of git's routes a request is for.

use percent_encoding::percent_decode_str;

use crate::domain::text::fold_case;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Fetch,
    /// The list of refs with which a push begins.
    BeforePush,
    Push,
}

/// Whether any server could take this canonical path for one of git's routes.
pub fn is_git(path: &str) -> bool {
    let decoded = fold_case(&percent_decode_str(path).decode_utf8_lossy());
    let path = decoded.split(['?', '#']).next().unwrap_or_default();
    [path, &decoded].into_iter().any(|path| {
        let bare = path
            .rsplit('/')
            .map(|it| it.split(';').next().unwrap_or(it).trim_end_matches(['.', ' ']));
        let mut from_end = bare.filter(|segment| !segment.is_empty());
        match from_end.next() {
            Some("git-upload-pack" | "git-receive-pack" | "git-upload-archive") => true,
            Some("refs") => from_end.next() == Some("info"),
            _ => false,
        }
    })
}

/// Returns the route, its repository and the rest of its path, if the request is spelt exactly as git spells it.
pub fn parse<'a>(
    method: &str,
    path: &'a str,
    query: Option<&str>,
) -> Option<(Route, &'a str, &'static str)> {
    let (route, ending) = match (method, query) {
        ("GET", Some("service=git-upload-pack")) => (Route::Fetch, "/info/refs"),
        ("GET", Some("service=git-receive-pack")) => (Route::BeforePush, "/info/refs"),
        ("POST", None) if path.ends_with("/git-upload-pack") => (Route::Fetch, "/git-upload-pack"),
        ("POST", None) => (Route::Push, "/git-receive-pack"),
        _ => return None,
    };
    Some((route, repository(path.strip_suffix(ending)?.strip_prefix('/')?)?, ending))
}

/// Returns the path without `.git`, unless a server could take it for another repository's.
pub fn repository(path: &str) -> Option<&str> {
    let name = path.strip_suffix(".git").unwrap_or(path);
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~+@".contains(&byte);
    let is_sound = |segment: &str| {
        let lower = segment.to_ascii_lowercase();
        !(segment.is_empty() || [".", "%20", ".git"].iter().any(|end| lower.ends_with(end)))
            && segment.replace("%20", "").bytes().all(is_plain)
    };
    (name.split('/').all(is_sound) && !is_git(name)).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_spelling_is_git_and_has_no_route() {
        assert_eq!(
            parse("POST", "/a/b.git/git-receive-pack", None),
            Some((Route::Push, "a/b", "/git-receive-pack"))
        );
        for path in [
            "/a/b.git/git-receive-pack/",
            "/a/b.git/GIT-Receive-Pack",
            "/a/b.git/git-receive-pack;x",
            "/a/b.git/git-receive-pack%3Fx",
            "/a/b.git%2Fgit-receive-pack",
            "/a/b/.git/git-receive-pack",
            "/a/b.git.git/git-receive-pack",
            "/a/b.GIT/git-receive-pack",
            "/a%2Fb/git-receive-pack",
            "/a/b;x/git-receive-pack",
            "/a/b./git-receive-pack",
            "/git-receive-pack",
            "/a/b/info/refs",
        ] {
            assert!(is_git(path) && parse("POST", path, None).is_none(), "{path}");
        }
        assert!(!is_git("/repos/a/b/git/refs") && !is_git("/docs/git-receive-pack.txt"));
    }
}
