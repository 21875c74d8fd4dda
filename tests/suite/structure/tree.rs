//! A source tree, and the checks on it. Each check returns one entry for each violation.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use super::parse::parse;
use super::resolve::{Import, imports};

/// A folder may import from later rows only.
const LAYERS: [&[&str]; 12] = [
    &["cli"],
    &["demo"],
    &["app"],
    &["modules"],
    &["server"],
    &["relay"],
    &["vault"],
    &["engine"],
    &["policy"],
    &["sandbox", "protocol", "telemetry", "journal"],
    &["os"],
    &["domain"],
];

/// The first module of each pair may import what the second one's `mod.rs` offers.
const BUILDS_ON: [(&str, &str); 5] = [
    ("capture", "gateway"),
    ("custody", "network"),
    ("gateway", "network"),
    ("acp", "activity"),
    ("acp", "custody"),
];

pub struct File {
    /// From `src`, such as `engine/rate.rs`.
    pub path: String,
    /// With the lines of unit tests left blank.
    pub text: String,
    /// The same, less the lines that are comments.
    pub code: String,
    /// The identifiers and punctuation of the code.
    tokens: Vec<String>,
}

impl File {
    pub fn folder(&self) -> &str {
        folder(&self.path)
    }

    /// Whether its code has this identifier, or this run of tokens, such as `Permit::new`.
    pub fn names(&self, identifier: &str) -> bool {
        let wanted = tokens(identifier.parse().unwrap());
        self.tokens.windows(wanted.len()).any(|run| run == wanted)
    }
}

pub struct Tree {
    pub files: Vec<File>,
    pub imports: BTreeSet<Import>,
}

impl Tree {
    pub fn from_disk(root: &Path) -> Self {
        let (mut folders, mut sources) = (vec![root.to_owned()], BTreeMap::new());
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                let name = path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
                if path.is_dir() {
                    folders.push(path);
                } else if name.ends_with(".rs") {
                    sources.insert(name, fs::read_to_string(path).unwrap());
                }
            }
        }
        Self::new(&sources)
    }

    /// Takes each file's text by its path. The root is `lib.rs`.
    pub fn new(sources: &BTreeMap<String, String>) -> Self {
        let source = parse(sources);
        let files = source.test_lines.iter().map(|(path, tests)| {
            let is_test = |number| tests.iter().any(|lines| lines.contains(&number));
            let numbered = sources[path].lines().zip(1..);
            let mut lines: Vec<&str> =
                numbered.map(|(line, number)| if is_test(number) { "" } else { line }).collect();
            let text = lines.join("\n");
            lines.retain(|line| !line.trim_start().starts_with("//"));
            let tokens = tokens(text.parse().unwrap_or_else(|error| panic!("{path}: {error}")));
            File { path: path.clone(), text, code: lines.join("\n"), tokens }
        });
        Self { files: files.collect(), imports: imports(&source) }
    }

    /// The files of these top-level folders, each of which must have some.
    pub fn files_in(&self, folders: &[&str]) -> Vec<&File> {
        let of = |folder: &&str| {
            let files: Vec<_> = self.files.iter().filter(|file| file.folder() == *folder).collect();
            assert!(!files.is_empty(), "{folder} has no files");
            files
        };
        folders.iter().flat_map(of).collect()
    }

    /// Imports that go up or sideways. Naming a folder for the sake of its re-export counts too.
    pub fn upward_imports(&self) -> Vec<String> {
        let row = |path: &str| {
            let row = LAYERS.iter().position(|row| row.contains(&folder(path)));
            row.unwrap_or_else(|| panic!("{path} is in no layer"))
        };
        list_edges(self.imports.iter().filter_map(|import| {
            let passed = import.steps.iter().map(|step| &step.found_in);
            let mut files = [&import.to].into_iter().chain(passed.filter(|f| *f != "lib.rs"));
            let above = files.find(|file| {
                folder(file) != folder(&import.from) && row(file) <= row(&import.from)
            });
            Some((import, above?))
        }))
    }

    /// Imports of a module by a file under `modules/` that does not build on it.
    pub fn forbidden_module_imports(&self) -> Vec<String> {
        let under_modules = self.imports.iter().filter(|import| folder(&import.from) == "modules");
        list_edges(under_modules.filter_map(|import| {
            let own = module(&import.from);
            let is_forbidden = |file: &&String| {
                module(file).is_some_and(|other| {
                    own.is_none_or(|own| own != other && !BUILDS_ON.contains(&(own, other)))
                })
            };
            let passed = import.steps.iter().map(|step| &step.found_in);
            Some((import, [&import.to].into_iter().chain(passed).find(is_forbidden)?))
        }))
    }

    /// Imports by which one module reaches past another's `mod.rs`.
    pub fn imports_past_a_surface(&self) -> Vec<String> {
        list_edges(self.imports.iter().filter_map(|import| {
            let step = import.steps.iter().find(|step| {
                let modules = module(&step.written_in).zip(module(&step.found_in));
                modules.is_some_and(|(own, other)| {
                    own != other && step.found_in != format!("modules/{other}/mod.rs")
                })
            })?;
            Some((import, &step.found_in))
        }))
    }

    /// Each strongly connected component of files, with the names on each of its edges.
    pub fn circles(&self) -> Vec<String> {
        let mut edges: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for import in &self.imports {
            edges.entry(&import.from).or_default().insert(&import.to);
        }
        let reach: BTreeMap<&str, BTreeSet<&str>> =
            edges.keys().map(|file| (*file, reachable(&edges, file))).collect();
        let reaches = |from: &str, to: &str| reach.get(from).is_some_and(|all| all.contains(to));
        let components: BTreeSet<Vec<&str>> = reach
            .iter()
            .map(|(file, all)| all.iter().copied().filter(|other| reaches(other, file)).collect())
            .collect();
        let describe = |files: &Vec<&str>| {
            let inside = self.imports.iter().filter(|import| {
                files.contains(&import.from.as_str()) && files.contains(&import.to.as_str())
            });
            let edges = list_edges(inside.map(|import| (import, &import.to)));
            format!("circle of {}\n  {}", files.join(", "), edges.join("\n  "))
        };
        components.iter().filter(|files| !files.is_empty()).map(describe).collect()
    }

    /// The lines of these folders that have one of these words, in any case and even inside another.
    pub fn mentions(&self, folders: &[&str], words: &[&str]) -> Vec<String> {
        let mut found = Vec::new();
        for file in self.files_in(folders) {
            for (line, number) in file.text.lines().zip(1..) {
                let rest = line.replace("mpsc::channel", "").replace("oneshot::channel", "");
                let rest =
                    rest.replace("BAD_GATEWAY", "").replace("GATEWAY_TIMEOUT", "").to_lowercase();
                if words.iter().any(|word| rest.contains(word)) {
                    found.push(format!("{}:{number}: {}", file.path, line.trim()));
                }
            }
        }
        found
    }

    /// The files that name `identifier` outside `places`, which are files, or folders ending in `/`.
    /// It is a violation too if a place does not name it, so that a list cannot go stale.
    pub fn misplaced(&self, identifier: &str, places: &[&str]) -> Vec<String> {
        let is_in = |path: &str, place: &str| {
            path == place || (place.ends_with('/') && path.starts_with(place))
        };
        let users = self.files.iter().filter(|file| file.names(identifier));
        let users: Vec<&str> = users.map(|file| file.path.as_str()).collect();
        let outside = users.iter().filter(|path| !places.iter().any(|place| is_in(path, place)));
        let stale = places.iter().filter(|place| !users.iter().any(|path| is_in(path, place)));
        outside
            .map(|path| format!("{path} names `{identifier}`"))
            .chain(stale.map(|place| format!("{place} does not name `{identifier}`")))
            .collect()
    }
}

fn folder(path: &str) -> &str {
    path.split('/').next().unwrap().trim_end_matches(".rs")
}

/// Returns `None` outside `modules/`, and for the files directly in it.
fn module(path: &str) -> Option<&str> {
    Some(path.strip_prefix("modules/")?.split_once('/')?.0)
}

/// One line for each pair of files: `from -> to: names`.
fn list_edges<'a>(imports: impl Iterator<Item = (&'a Import, &'a String)>) -> Vec<String> {
    let mut edges: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for (import, to) in imports {
        edges.entry((&import.from, to)).or_default().insert(&import.name);
    }
    let line =
        |((from, to), names)| format!("{from} -> {to}: {}", Vec::from_iter(names).join(", "));
    edges.into_iter().map(line).collect()
}

/// The files that one or more edges lead to from `start`.
fn reachable<'a>(edges: &BTreeMap<&str, BTreeSet<&'a str>>, start: &'a str) -> BTreeSet<&'a str> {
    let (mut seen, mut queue) = (BTreeSet::new(), vec![start]);
    while let Some(file) = queue.pop() {
        queue.extend(edges.get(file).into_iter().flatten().filter(|next| seen.insert(**next)));
    }
    seen
}

fn tokens(stream: TokenStream) -> Vec<String> {
    let flatten = |token| match token {
        TokenTree::Group(group) => {
            let open = match group.delimiter() {
                Delimiter::Parenthesis => "(",
                Delimiter::Brace => "{",
                Delimiter::Bracket | Delimiter::None => "[",
            };
            [vec![open.to_owned()], tokens(group.stream())].concat()
        }
        TokenTree::Literal(_) => vec!["\"".to_owned()],
        other => vec![other.to_string()],
    };
    stream.into_iter().flat_map(flatten).collect()
}
