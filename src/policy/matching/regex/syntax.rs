//! What a regex means: `\w`, `\d`, `\s`, `\b` and `(?i)` are ASCII only, while `.` and a negated class
//! match a whole character. `regex-syntax` parses it, but has no setting for that mixture.

use regex_syntax::ast::{self, AssertionKind, Ast, ClassSetItem, Flag};
use regex_syntax::ast::{RepetitionKind, RepetitionRange};
use regex_syntax::hir::{Class, ClassBytes, ClassBytesRange, ClassUnicode, ClassUnicodeRange};
use regex_syntax::hir::{Hir, Look, Repetition, translate::Translator};

type Result<T> = std::result::Result<T, String>;

const NO_UNICODE_CLASSES: &str = "Unicode character classes are not supported";

/// Returns an expression that matches only a whole text.
pub fn parse(text: &str, dot_matches_new_line: bool) -> Result<Hir> {
    let ast = ast::parse::Parser::new().parse(text).map_err(|error| error.kind().to_string())?;
    let whole = Flags { dot_matches_new_line, ..Flags::default() }.translate(&ast)?;
    Ok(Hir::concat(vec![Hir::look(Look::Start), whole, Hir::look(Look::End)]))
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    is_multi_line: bool,
    dot_matches_new_line: bool,
    is_crlf: bool,
}

impl Flags {
    /// The parser has limited the depth. Flags last until the end of their group.
    fn translate(&mut self, ast: &Ast) -> Result<Hir> {
        Ok(match ast {
            Ast::Empty(_) => Hir::empty(),
            Ast::Flags(set) => {
                *self = self.with(&set.flags);
                Hir::empty()
            }
            Ast::Literal(literal) => one_of(self.fold(range(literal.c, literal.c))),
            Ast::Dot(_) => one_of(self.dot()),
            Ast::Assertion(assertion) => Hir::look(self.look(&assertion.kind)),
            Ast::ClassUnicode(_) => return Err(NO_UNICODE_CLASSES.into()),
            Ast::ClassPerl(class) => one_of(perl_class(class)?),
            Ast::ClassBracketed(class) => {
                let ast::ClassSet::Item(item) = &class.kind else {
                    return Err("`&&`, `--` and `~~` are not supported in a class".into());
                };
                one_of(negated_if(class.negated, self.fold(members(item)?)))
            }
            Ast::Repetition(repetition) => {
                let (min, max) = match repetition.op.kind {
                    RepetitionKind::ZeroOrOne => (0, Some(1)),
                    RepetitionKind::ZeroOrMore => (0, None),
                    RepetitionKind::OneOrMore => (1, None),
                    RepetitionKind::Range(RepetitionRange::Exactly(n)) => (n, Some(n)),
                    RepetitionKind::Range(RepetitionRange::AtLeast(n)) => (n, None),
                    RepetitionKind::Range(RepetitionRange::Bounded(min, max)) => (min, Some(max)),
                };
                repeat(self.translate(&repetition.ast)?, min, max)
            }
            Ast::Group(group) => {
                group.flags().map_or(*self, |flags| self.with(flags)).translate(&group.ast)?
            }
            Ast::Alternation(choices) => Hir::alternation(self.translate_all(&choices.asts)?),
            Ast::Concat(parts) => Hir::concat(self.translate_all(&parts.asts)?),
        })
    }

    fn translate_all(&mut self, all: &[Ast]) -> Result<Vec<Hir>> {
        all.iter().map(|ast| self.translate(ast)).collect()
    }

    fn with(self, set: &ast::Flags) -> Self {
        let state = |flag, before| set.flag_state(flag).unwrap_or(before);
        Self {
            ignores_case: state(Flag::CaseInsensitive, self.ignores_case),
            is_multi_line: state(Flag::MultiLine, self.is_multi_line),
            dot_matches_new_line: state(Flag::DotMatchesNewLine, self.dot_matches_new_line),
            is_crlf: state(Flag::CRLF, self.is_crlf),
        }
    }

    /// A range with letters of both cases gains only capitals. Policies were written against that.
    fn fold(self, mut class: ClassUnicode) -> ClassUnicode {
        let other_case = |it: &ClassUnicodeRange| {
            let part = |first: char, last: char| {
                Some((it.start().max(first), it.end().min(last)))
                    .filter(|(start, end)| start <= end)
            };
            let upper =
                part('a', 'z').map(|(a, b)| (a.to_ascii_uppercase(), b.to_ascii_uppercase()));
            let lower =
                part('A', 'Z').map(|(a, b)| (a.to_ascii_lowercase(), b.to_ascii_lowercase()));
            upper.or(lower).map(|(start, end)| ClassUnicodeRange::new(start, end))
        };
        if self.ignores_case {
            class.union(&ClassUnicode::new(class.iter().filter_map(other_case)));
        }
        class
    }

    fn dot(self) -> ClassUnicode {
        let breaks = match self {
            Self { dot_matches_new_line: true, .. } => "",
            Self { is_crlf: true, .. } => "\r\n",
            _ => "\n",
        };
        negated_if(true, ClassUnicode::new(breaks.chars().map(|c| ClassUnicodeRange::new(c, c))))
    }

    fn look(self, kind: &AssertionKind) -> Look {
        use AssertionKind::*;
        match kind {
            StartLine if self.is_multi_line && self.is_crlf => Look::StartCRLF,
            EndLine if self.is_multi_line && self.is_crlf => Look::EndCRLF,
            StartLine if self.is_multi_line => Look::StartLF,
            EndLine if self.is_multi_line => Look::EndLF,
            StartLine | StartText => Look::Start,
            EndLine | EndText => Look::End,
            WordBoundary => Look::WordAscii,
            NotWordBoundary => Look::WordAsciiNegate,
            WordBoundaryStart | WordBoundaryStartAngle => Look::WordStartAscii,
            WordBoundaryEnd | WordBoundaryEndAngle => Look::WordEndAscii,
            WordBoundaryStartHalf => Look::WordStartHalfAscii,
            WordBoundaryEndHalf => Look::WordEndHalfAscii,
        }
    }
}

fn members(item: &ClassSetItem) -> Result<ClassUnicode> {
    Ok(match item {
        ClassSetItem::Empty(_) => ClassUnicode::empty(),
        ClassSetItem::Literal(literal) => range(literal.c, literal.c),
        ClassSetItem::Range(it) => range(it.start.c, it.end.c),
        ClassSetItem::Ascii(class) => ascii_class(class.clone())?,
        ClassSetItem::Perl(class) => perl_class(class)?,
        ClassSetItem::Unicode(_) => return Err(NO_UNICODE_CLASSES.into()),
        ClassSetItem::Bracketed(_) => return Err("nested classes are not supported".into()),
        ClassSetItem::Union(union) => {
            let all = union.items.iter().map(members).collect::<Result<Vec<_>>>()?;
            ClassUnicode::new(all.iter().flat_map(ClassUnicode::iter).copied())
        }
    })
}

fn perl_class(
    &ast::ClassPerl { span, ref kind, negated }: &ast::ClassPerl,
) -> Result<ClassUnicode> {
    let kind = match kind {
        ast::ClassPerlKind::Digit => ast::ClassAsciiKind::Digit,
        ast::ClassPerlKind::Space => ast::ClassAsciiKind::Space,
        ast::ClassPerlKind::Word => ast::ClassAsciiKind::Word,
    };
    ascii_class(ast::ClassAscii { span, kind, negated })
}

/// Has the library look up a class such as `[:alpha:]`.
fn ascii_class(class: ast::ClassAscii) -> Result<ClassUnicode> {
    let (span, kind) = (class.span, ast::ClassSet::Item(ClassSetItem::Ascii(class)));
    let ast = Ast::class_bracketed(ast::ClassBracketed { span, negated: false, kind });
    match Translator::new().translate("", &ast).map(Hir::into_kind) {
        Ok(regex_syntax::hir::HirKind::Class(Class::Unicode(class))) => Ok(class),
        _ => Err("this class is not supported".into()),
    }
}

fn range(start: char, end: char) -> ClassUnicode {
    ClassUnicode::new([ClassUnicodeRange::new(start, end)])
}

fn negated_if(is_negated: bool, mut class: ClassUnicode) -> ClassUnicode {
    if is_negated {
        class.negate();
    }
    class
}

fn repeat(sub: Hir, min: u32, max: Option<u32>) -> Hir {
    Hir::repetition(Repetition { min, max, greedy: true, sub: Box::new(sub) })
}

/// Texts are valid UTF-8, so a class with all that is not ASCII needs only a first byte and whatever
/// continues it. That makes `.{0,200}` a third of the size.
fn one_of(mut class: ClassUnicode) -> Hir {
    if !class.iter().any(|it| it.start() <= '\u{80}' && it.end() == char::MAX) {
        return Hir::class(Class::Unicode(class));
    }
    class.intersect(&range('\0', '\x7f'));
    let mut first = class.to_byte_class().unwrap_or_else(ClassBytes::empty);
    first.push(ClassBytesRange::new(0xc0, 0xff));
    let later = Hir::class(Class::Bytes(ClassBytes::new([ClassBytesRange::new(0x80, 0xbf)])));
    Hir::concat(vec![Hir::class(Class::Bytes(first)), repeat(later, 0, None)])
}
