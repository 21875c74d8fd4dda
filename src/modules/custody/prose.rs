//! The part of a Markdown message that is not code.

use std::collections::HashMap;

/// The text without its fenced blocks and inline code.
pub fn without_code(text: &str) -> String {
    let (mut prose, mut paragraph) = (String::new(), String::new());
    let mut open_fence: Option<&str> = None;
    for line in text.split_inclusive('\n') {
        let fence = fence_of(line);
        if let Some(open) = open_fence {
            if fence.is_some_and(|close| close.starts_with(open) && close == line.trim()) {
                open_fence = None;
            }
        } else if fence.is_some() || line.trim().is_empty() {
            push_without_spans(&mut prose, &std::mem::take(&mut paragraph));
            open_fence = fence;
        } else {
            paragraph.push_str(line);
        }
    }
    push_without_spans(&mut prose, &paragraph);
    prose
}

fn fence_of(line: &str) -> Option<&str> {
    let line = line.trim();
    let mark = line.chars().next().filter(|first| ['`', '~'].contains(first))?;
    let (fence, info) = line.split_at(line.len() - line.trim_start_matches(mark).len());
    (fence.len() >= 3 && !info.contains(mark)).then_some(fence)
}

/// A run of backticks opens a span that the next run of the same length closes.
fn push_without_spans(prose: &mut String, paragraph: &str) {
    let runs: Vec<&[u8]> =
        paragraph.as_bytes().chunk_by(|a, b| (*a == b'`') == (*b == b'`')).collect();
    // Knowing which runs are never closed keeps this linear.
    let last_of: HashMap<&[u8], usize> = runs.iter().copied().zip(0..).collect();
    let mut open = None;
    for (index, run) in runs.into_iter().enumerate() {
        if open.is_some() {
            open.take_if(|opener| *opener == run);
        } else if run.starts_with(b"`") {
            prose.push('`');
            open = (last_of.get(run) > Some(&index)).then_some(run);
        } else {
            prose.push_str(&String::from_utf8_lossy(run));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_goes_and_prose_stays() {
        for (text, prose) in [
            ("a `b` é", "a ` é"),
            ("``x ` y`` z", "` z"),
            ("it`s\n\nb`", "it`s\nb`"),
            ("a\n```rs\nb\n\n```\nc", "a\nc"),
            ("a\n````\n```\nb\n````\nc", "a\nc"),
            ("~~~\nnever closed", ""),
            ("```x``` y", "` y"),
        ] {
            assert_eq!(without_code(text), prose, "{text:?}");
        }
    }
}
