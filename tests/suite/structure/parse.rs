//! Reads a crate into scopes: what each one defines, imports and names.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Item, Lit, Meta, Stmt, Token, UseTree, Visibility};

/// An index into `Crate::scopes`.
pub type ScopeId = usize;
pub const ROOT: ScopeId = 0;

/// A module, or a block that has items of its own.
#[derive(Default)]
pub struct Scope {
    pub file: String,
    pub parent: Option<ScopeId>,
    pub is_block: bool,
    pub bindings: Vec<Binding>,
    /// The paths in its code, and those of its private `use` lines.
    pub paths: Vec<Vec<String>>,
}

pub struct Binding {
    /// `*` for a glob.
    pub name: String,
    pub is_private: bool,
    pub meaning: Meaning,
}

pub enum Meaning {
    Module(ScopeId),
    Type,
    /// A function, constant or macro: something that no `::` can follow.
    Value,
    Import(Vec<String>),
}

#[derive(Default)]
pub struct Crate {
    pub scopes: Vec<Scope>,
    /// The name and the file of each `macro_rules!`.
    pub macros: Vec<(String, String)>,
    /// The lines under `#[cfg(test)]`, for each file that is part of the crate.
    pub test_lines: BTreeMap<String, Vec<RangeInclusive<usize>>>,
}

/// Follows the `mod` lines from `lib.rs`, for every platform and feature at once.
pub fn parse(sources: &BTreeMap<String, String>) -> Crate {
    let mut parser = Parser {
        sources,
        output: Crate::default(),
        scope: ROOT,
        folder: String::new(),
        path_base: String::new(),
        locals: BTreeSet::new(),
    };
    parser.output.scopes.push(Scope { file: "lib.rs".into(), ..Scope::default() });
    parser.read_file();
    parser.output
}

struct Parser<'a> {
    sources: &'a BTreeMap<String, String>,
    output: Crate,
    scope: ScopeId,
    /// Where `mod x;` looks for its file.
    folder: String,
    /// What `#[path]` is relative to.
    path_base: String,
    /// The variables that the current function has bound so far.
    locals: BTreeSet<String>,
}

impl Parser<'_> {
    fn current(&mut self) -> &mut Scope {
        &mut self.output.scopes[self.scope]
    }

    fn read_file(&mut self) {
        let file = self.current().file.clone();
        let syntax = syn::parse_file(&self.sources[&file])
            .unwrap_or_else(|error| panic!("{file}:{}: {error}", error.span().start().line));
        self.output.test_lines.entry(file).or_default();
        self.visit_file(&syntax);
    }

    fn within(&mut self, file: String, is_block: bool, read: impl FnOnce(&mut Self)) -> ScopeId {
        let outer = (self.scope, self.folder.clone(), self.path_base.clone());
        let inner = self.output.scopes.len();
        let parent = Some(self.scope);
        self.output.scopes.push(Scope { file, parent, is_block, ..Scope::default() });
        self.scope = inner;
        read(self);
        (self.scope, self.folder, self.path_base) = outer;
        inner
    }

    fn bind(&mut self, name: impl ToString, visibility: &Visibility, meaning: Meaning) {
        let is_private = matches!(visibility, Visibility::Inherited);
        self.current().bindings.push(Binding { name: name.to_string(), is_private, meaning });
    }

    fn note_path(&mut self, path: Vec<String>) {
        if !matches!(path.as_slice(), [name] if self.locals.contains(name)) {
            self.current().paths.push(path);
        }
    }

    /// Returns whether the node is for tests only, and notes its lines if so.
    fn skips(&mut self, attributes: &[Attribute], node: &impl Spanned) -> bool {
        let mut conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
        let is_test = conditions.any(|cfg| needs_test(&cfg.parse_args().unwrap()));
        if is_test {
            let (file, span) = (self.current().file.clone(), node.span());
            let lines = span.start().line..=span.end().line;
            self.output.test_lines.entry(file).or_default().push(lines);
        }
        is_test
    }

    fn read_module(&mut self, module: &syn::ItemMod) {
        let nested = format!("{}{}/", self.folder, module.ident);
        let scope = if let Some((_, items)) = &module.content {
            let file = self.current().file.clone();
            self.within(file, false, |parser| {
                (parser.folder, parser.path_base) = (nested.clone(), nested);
                items.iter().for_each(|item| parser.visit_item(item));
            })
        } else {
            let given = path_attribute(&module.attrs).map(|path| join(&self.path_base, &path));
            let usual = [format!("{}{}.rs", self.folder, module.ident), format!("{nested}mod.rs")];
            let file = given.clone().or(usual.into_iter().find(|f| self.sources.contains_key(f)));
            let file = file.unwrap_or_else(|| panic!("no file holds the module {nested}"));
            if file.rsplit('/').next() == Some("tests.rs") {
                return;
            }
            let beside = file.trim_end_matches(|c| c != '/').to_owned();
            self.within(file, false, |parser| {
                parser.folder = if given.is_some() { beside.clone() } else { nested };
                parser.path_base = beside;
                parser.read_file();
            })
        };
        self.bind(&module.ident, &module.vis, Meaning::Module(scope));
    }

    fn read_use(&mut self, tree: &UseTree, mut path: Vec<String>, visibility: &Visibility) {
        let (last, alias) = match tree {
            UseTree::Path(tree) => {
                path.push(tree.ident.to_string());
                return self.read_use(&tree.tree, path, visibility);
            }
            UseTree::Group(group) => {
                let trees = group.items.iter();
                return trees.for_each(|tree| self.read_use(tree, path.clone(), visibility));
            }
            UseTree::Glob(_) => return self.bind("*", visibility, Meaning::Import(path)),
            UseTree::Name(tree) => (&tree.ident, None),
            UseTree::Rename(tree) => (&tree.ident, Some(tree.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        if matches!(visibility, Visibility::Inherited) {
            self.current().paths.push(path.clone());
        }
        let name = alias.unwrap_or_else(|| path.last().unwrap().clone());
        self.bind(name, visibility, Meaning::Import(path));
    }

    /// Finds the paths among a macro's or an attribute's tokens, and in their strings.
    fn read_tokens(&mut self, tokens: TokenStream, is_attribute: bool) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let is = |at: Option<usize>, mark: char| {
            let token = at.and_then(|at| tokens.get(at));
            matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == mark)
        };
        let is_separator = |at: usize| {
            matches!(tokens.get(at), Some(TokenTree::Punct(p)) if p.spacing() == Spacing::Joint)
                && is(Some(at), ':')
                && is(Some(at + 1), ':')
        };
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            match token {
                TokenTree::Group(group) => self.read_tokens(group.stream(), is_attribute),
                TokenTree::Ident(first) => {
                    let is_member = is(at.checked_sub(1), '.') && !is(at.checked_sub(2), '.');
                    let mut path = vec![first.to_string()];
                    while is_separator(at + 1)
                        && let Some(TokenTree::Ident(next)) = tokens.get(at + 3)
                    {
                        path.push(next.to_string());
                        at += 3;
                    }
                    if !is_member {
                        self.note_path(path);
                    }
                }
                TokenTree::Literal(literal) => {
                    let key = at.checked_sub(2).map(|at| tokens[at].to_string());
                    match Lit::new(literal.clone()) {
                        Lit::Str(text) if !is_attribute => self.read_format(&text.value()),
                        Lit::Str(text) if key.as_deref().is_some_and(takes_path) => {
                            self.read_tokens(text.value().parse().unwrap_or_default(), false);
                        }
                        _ => {}
                    }
                }
                TokenTree::Punct(_) => {}
            }
            at += 1;
        }
    }

    /// Finds the constants that a format string names, as in `"{LIMIT}"`.
    fn read_format(&mut self, text: &str) {
        for rest in text.split('{').skip(1) {
            let name = rest.split(['}', ':']).next().unwrap();
            if name.starts_with(char::is_uppercase) {
                self.note_path(vec![name.into()]);
            }
        }
    }
}

/// Visits a kind of node unless it is under `#[cfg(test)]`.
macro_rules! unless_test {
    ($($method:ident: $node:ident),*) => {$(
        fn $method(&mut self, node: &syn::$node) {
            if !self.skips(&node.attrs, node) {
                visit::$method(self, node);
            }
        }
    )*};
}

impl Visit<'_> for Parser<'_> {
    unless_test!(
        visit_impl_item_fn: ImplItemFn, visit_impl_item_const: ImplItemConst,
        visit_trait_item_fn: TraitItemFn, visit_field: Field, visit_field_value: FieldValue,
        visit_variant: Variant, visit_arm: Arm, visit_local: Local, visit_stmt_macro: StmtMacro
    );

    fn visit_item(&mut self, item: &Item) {
        let (attributes, defined) = match item {
            Item::Const(it) => (&it.attrs, Some((&it.ident, &it.vis, Meaning::Value))),
            Item::Static(it) => (&it.attrs, Some((&it.ident, &it.vis, Meaning::Value))),
            Item::Fn(it) => (&it.attrs, Some((&it.sig.ident, &it.vis, Meaning::Value))),
            Item::Enum(it) => (&it.attrs, Some((&it.ident, &it.vis, Meaning::Type))),
            Item::Struct(it) => (&it.attrs, Some((&it.ident, &it.vis, Meaning::Type))),
            Item::Trait(it) => (&it.attrs, Some((&it.ident, &it.vis, Meaning::Type))),
            Item::Type(it) => (&it.attrs, Some((&it.ident, &it.vis, Meaning::Type))),
            Item::Union(it) => (&it.attrs, Some((&it.ident, &it.vis, Meaning::Type))),
            Item::Impl(it) => (&it.attrs, None),
            Item::Macro(it) => (&it.attrs, None),
            Item::Mod(it) => (&it.attrs, None),
            Item::Use(it) => (&it.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if self.skips(attributes, item) {
            return;
        }
        if let Some((name, visibility, meaning)) = defined {
            self.bind(name, visibility, meaning);
        }
        let outer_locals = std::mem::take(&mut self.locals);
        match item {
            Item::Mod(module) => self.read_module(module),
            Item::Use(line) if line.leading_colon.is_some() => {}
            Item::Use(line) => self.read_use(&line.tree, Vec::new(), &line.vis),
            Item::Macro(syn::ItemMacro { ident: Some(name), mac, .. }) => {
                let file = self.current().file.clone();
                self.output.macros.push((name.to_string(), file));
                self.bind(name, &Visibility::Inherited, Meaning::Value);
                self.read_tokens(mac.tokens.clone(), false);
            }
            _ => visit::visit_item(self, item),
        }
        self.locals = outer_locals;
    }

    fn visit_signature(&mut self, signature: &syn::Signature) {
        self.locals.clear();
        visit::visit_signature(self, signature);
    }

    fn visit_block(&mut self, block: &syn::Block) {
        if block.stmts.iter().any(|statement| matches!(statement, Stmt::Item(_))) {
            let file = self.current().file.clone();
            self.within(file, true, |parser| visit::visit_block(parser, block));
        } else {
            visit::visit_block(self, block);
        }
    }

    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        let name = pattern.ident.to_string();
        if name.starts_with(char::is_uppercase) {
            self.note_path(vec![name]);
        } else {
            self.locals.insert(name);
        }
        visit::visit_pat_ident(self, pattern);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.note_path(path.segments.iter().map(|part| part.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        let mut path: Vec<String> =
            call.path.segments.iter().map(|part| part.ident.to_string()).collect();
        // The mark tells a macro that is in scope by textual order from a function of its name.
        if let [name] = path.as_mut_slice() {
            name.push('!');
        }
        self.note_path(path);
        self.read_tokens(call.tokens.clone(), false);
    }

    fn visit_attribute(&mut self, attribute: &Attribute) {
        if let Meta::List(list) = &attribute.meta {
            self.read_tokens(list.tokens.clone(), true);
        }
    }
}

fn needs_test(condition: &Meta) -> bool {
    match condition {
        Meta::List(list) if list.path.is_ident("all") => {
            let parts = list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated);
            parts.unwrap().iter().any(needs_test)
        }
        other => other.path().is_ident("test"),
    }
}

/// Whether serde or schemars reads the string after this key as a path.
fn takes_path(key: &str) -> bool {
    key.ends_with("with")
        || ["default", "from", "try_from", "into", "skip_serializing_if"].contains(&key)
}

fn path_attribute(attributes: &[Attribute]) -> Option<String> {
    let attribute = attributes.iter().find(|attribute| attribute.path().is_ident("path"))?;
    match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(path), .. }) => Some(path.value()),
        _ => None,
    }
}

fn join(folder: &str, relative: &str) -> String {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(relative.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            name => parts.push(name),
        }
    }
    parts.join("/")
}
