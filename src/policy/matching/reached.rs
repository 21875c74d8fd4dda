//! The offsets in a text at which a glob's pieces so far can end. Each step is one pass over them.

use crate::domain::text::is_unreserved;
use crate::policy::VarType;
use crate::policy::variables::MAX_SEGMENT_LEN;

/// The longest `int` is `-9223372036854775808`.
const MAX_INT_LEN: usize = 20;

pub struct Reached<'a> {
    text: &'a str,
    /// One entry for each byte, and one for the end.
    marks: Vec<bool>,
}

impl<'a> Reached<'a> {
    pub fn start_of(text: &'a str) -> Self {
        Self::at(text, [0])
    }

    fn at(text: &'a str, offsets: impl IntoIterator<Item = usize>) -> Self {
        let mut marks = vec![false; text.len() + 1];
        for offset in offsets {
            if let Some(mark) = marks.get_mut(offset) {
                *mark = true;
            }
        }
        Self { text, marks }
    }

    pub fn includes_end(&self) -> bool {
        self.marks.last() == Some(&true)
    }

    /// Returns each offset, in rising order, with the text from there on.
    fn rests(&self) -> impl Iterator<Item = (usize, &'a str)> {
        let offsets = self.marks.iter().enumerate().filter(|(_, is_reached)| **is_reached);
        offsets.filter_map(|(offset, _)| Some((offset, self.text.get(offset..)?)))
    }

    pub fn or(mut self, other: &Self) -> Self {
        self.marks.iter_mut().zip(&other.marks).for_each(|(ours, theirs)| *ours |= theirs);
        self
    }

    pub fn after_text(&self, wanted: &str) -> Self {
        let matching = self.rests().filter(|(_, rest)| rest.starts_with(wanted));
        Self::at(self.text, matching.map(|(offset, _)| offset + wanted.len()))
    }

    pub fn after_one(&self, stops: &str) -> Self {
        let next = |(offset, rest): (usize, &str)| {
            rest.chars().next().filter(|c| !stops.contains(*c)).map(|c| offset + c.len_utf8())
        };
        Self::at(self.text, self.rests().filter_map(next))
    }

    /// `stops` is ASCII. A mark inside a character does no harm, since `rests` skips it.
    pub fn after_run(&self, stops: &str) -> Self {
        let (mut marks, mut is_in_run) = (self.marks.clone(), false);
        let bytes = self.text.bytes().chain([0]);
        for (mark, byte) in marks.iter_mut().zip(bytes) {
            *mark |= is_in_run;
            is_in_run = *mark && stops.bytes().all(|stop| stop != byte);
        }
        Self { text: self.text, marks }
    }

    pub fn after_value(&self, kind: &VarType) -> Self {
        let lengths: Vec<usize> = match kind {
            VarType::Segment => return self.after_segment(),
            VarType::Uuid => vec![36],
            VarType::Hex64 => vec![64],
            VarType::Int => (1..=MAX_INT_LEN).collect(),
            VarType::OneOf(choices) => choices.iter().map(String::len).collect(),
        };
        let ends = self.rests().flat_map(|(offset, rest)| {
            let fits =
                move |length: &&usize| rest.get(..**length).is_some_and(|it| kind.is_canonical(it));
            lengths.iter().filter(fits).map(move |length| offset + length)
        });
        Self::at(self.text, ends)
    }

    /// Segments from neighbouring offsets overlap, so no byte is read or marked twice.
    fn after_segment(&self) -> Self {
        let (mut run_end, mut unmarked) = (0, 0);
        let ends = self.rests().flat_map(|(offset, rest)| {
            if run_end <= offset {
                run_end = offset + rest.find(|c| !is_unreserved(c)).unwrap_or(rest.len());
            }
            let dots = rest.bytes().take(2).take_while(|byte| *byte == b'.').count();
            let ends = unmarked.max(offset + dots + 1)..run_end.min(offset + MAX_SEGMENT_LEN) + 1;
            unmarked = unmarked.max(ends.end);
            ends
        });
        Self::at(self.text, ends)
    }
}
