//! Removing file system paths from a tool's text. Where a path's end is in doubt, more goes.

use crate::protocol::{Json, rewrite_strings};

const REMOVED: &str = "[path]";
/// No Windows path has these, and a path in a message rarely does.
const ENDS: [char; 7] = ['\n', '\r', '\t', '"', '<', '>', '|'];

/// Text that is JSON, whole or line by line, stays JSON.
pub fn remove(text: String) -> String {
    let is_json =
        |text: &str| Json::parse(text).is_some_and(|it| it.text().starts_with(['{', '[']));
    let from_line = |line: &str| {
        let clean =
            if is_json(line) { rewrite_strings(line, from_prose) } else { from_prose(line) };
        clean.unwrap_or_else(|| line.to_owned())
    };
    match is_json(&text) {
        true => from_line(&text),
        false => text.split_inclusive('\n').map(from_line).collect(),
    }
}

/// Returns `None` if the text has no path.
fn from_prose(text: &str) -> Option<String> {
    let (mut clean, mut copied, mut word_start, mut before) = (String::new(), 0, 0, ' ');
    for (place, c) in text.char_indices() {
        let rest = text.get(place..)?;
        if opens_word(text.get(..place)?, before) {
            word_start = place;
        }
        // A backslash gives away a relative Windows path, wherever in the word it is.
        if place >= copied && (c == '\\' || place == word_start && begins_path(rest, before)) {
            let start = word_start.max(copied);
            let opener = text.get(..start)?.chars().next_back();
            clean.extend([text.get(copied..start)?, REMOVED]);
            copied = place + length_of_path(rest, opener).max(c.len_utf8());
        }
        before = c;
    }
    (copied > 0).then(|| clean + text.get(copied..).unwrap_or_default())
}

fn opens_word(passed: &str, before: char) -> bool {
    match passed.as_bytes() {
        // After an ellipsis, a colour code, or a one-letter option.
        [.., b'.', b'.', b'.']
        | [.., b'[' | b';' | b'0'..=b'9', b'm']
        | [b'-', _]
        | [.., b' ', b'-', _] => true,
        _ => !before.is_alphanumeric() && !"_-./\\~%$".contains(before),
    }
}

fn begins_path(text: &str, before: char) -> bool {
    match text.as_bytes() {
        [drive, b':', b'/' | b'\\', ..] => drive.is_ascii_alphabetic(),
        // The rest of a URL.
        [b'/', b'/', next, ..] if before == ':' && *next != b'/' => false,
        [b'/', next, ..] => !next.is_ascii_whitespace(),
        [b'%' | b'$', ..] => {
            text.chars().take(64).take_while(|c| !c.is_whitespace()).any(|c| c == '/')
        }
        _ => ["~/", "./", "../", "file:/"]
            .iter()
            .any(|start| text.get(..start.len()).is_some_and(|s| s.eq_ignore_ascii_case(start))),
    }
}

fn length_of_path(text: &str, opener: Option<char>) -> usize {
    let closes = |&(place, c): &(usize, char)| {
        let is_in_word =
            || text.get(place + 1..).is_some_and(|rest| rest.starts_with(char::is_alphanumeric));
        ENDS.contains(&c) || Some(c) == opener && "'`".contains(c) && !is_in_word()
    };
    let limit = text.char_indices().find(closes).map_or(text.len(), |(place, _)| place);
    let line = text.split_at(limit).0;
    if opener.is_some_and(|quote| "\"'`".contains(quote)) {
        return limit;
    }
    // Names have spaces, so it reaches the last separator, and then the last word with an extension.
    let (folders, last) = line.split_at(line.rfind(['/', '\\']).unwrap_or(0));
    let words: Vec<&str> = last.split(' ').collect();
    let end = words.iter().rposition(|word| word.trim_end_matches('.').contains('.'));
    let length = |end| words.iter().take(end + 1).map(|word| word.len()).sum::<usize>() + end;
    end.map_or(limit, |end| folders.len() + length(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_go_and_the_words_around_them_stay() {
        for (text, clean) in [
            (r"the 'C:\Users\Ann O'Neil\lbabus' CLI is missing", "the '[path]' CLI is missing"),
            (r"vmrun: C:\Program Files (x86)\VMware\vmrun.exe (found)", "vmrun: [path] (found)"),
            ("home=c:/Users/Ann Lee\nnext", "home=[path]\nnext"),
            ("open '/home/ann lee/a.json', or ~/b.txt", "open '[path]', or [path]"),
            (r"at \\server\share\a.txt now", "at [path] now"),
            (r"in %APPDATA%\Code", "in [path]"),
            (r"in Users\ann\a.txt now", "in [path] now"),
            ("(file:///C:/a/b.js:1:2)", "([path]"),
            ("PATH:/usr/bin", "PATH:[path]"),
            (
                "\u{1b}[31m/home/a.txt\n[error]/home/b\nwait.../home/c\ncc -I/home/d",
                "\u{1b}[31m[path]\n[error][path]\nwait...[path]\ncc -I[path]",
            ),
            (r"C:\ann\v1.2 client secret.txt is gone", "[path] is gone"),
            ("{\"a\":\"x\\ny\"}\n{\"a\":\"/b\"}", "{\"a\":\"x\\ny\"}\n{\"a\":\"[path]\"}"),
            ("in $HOME/a.txt", "in [path]"),
            (r#"{"at":["C:\\a b\\c",1.50],"n":"a\nb"}"#, r#"{"at":["[path]",1.50],"n":"a\nb"}"#),
        ] {
            assert_eq!(remove(text.into()), clean);
        }
    }

    #[test]
    fn other_text_is_left_alone() {
        for text in [
            "actor/benchmark-series@v1",
            "5 MB/s, yes / no, 50% and/or é",
            "https://example.com/a/b",
            "{\n  \"t\": 0\n}",
        ] {
            assert_eq!(remove(text.into()), text);
        }
    }
}
