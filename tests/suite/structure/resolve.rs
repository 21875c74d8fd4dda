//! Resolves each path to the file that defines its item.
//!
//! This works on names, not types. A method call is not seen, so it does not count as a use of the
//! file that holds the method's `impl`.

use std::collections::BTreeSet;

use super::parse::{Crate, Meaning, ROOT, ScopeId};

/// One file's use of an item that another file defines.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    pub from: String,
    pub to: String,
    pub name: String,
    /// How the path got there, re-exports included.
    pub steps: Vec<Step>,
}

/// A path in the file `written_in` takes a name from the file `found_in`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Step {
    pub written_in: String,
    pub found_in: String,
}

#[derive(Clone)]
enum Target {
    Module(ScopeId),
    Item { file: String, name: String, is_type: bool },
    OtherCrate,
}

#[derive(Clone)]
struct Found {
    target: Target,
    steps: Vec<Step>,
}

impl From<Target> for Found {
    fn from(target: Target) -> Self {
        Self { target, steps: Vec::new() }
    }
}

pub fn imports(source: &Crate) -> BTreeSet<Import> {
    let mut resolver = Resolver { source, following: Vec::new() };
    let mut imports = BTreeSet::new();
    for (id, scope) in source.scopes.iter().enumerate() {
        for path in scope.paths.iter().collect::<BTreeSet<_>>() {
            for Found { target, steps } in resolver.resolve(id, path) {
                if let Target::Item { file, name, .. } = target
                    && file != scope.file
                {
                    imports.insert(Import { from: scope.file.clone(), to: file, name, steps });
                }
            }
        }
    }
    imports
}

struct Resolver<'a> {
    source: &'a Crate,
    /// The `use` bindings that are being followed, so that none is resolved through itself.
    following: Vec<(ScopeId, usize)>,
}

impl Resolver<'_> {
    /// Returns every meaning of a path. It can have one for each platform and namespace.
    fn resolve(&mut self, scope: ScopeId, path: &[String]) -> Vec<Found> {
        let mut all = self.first_segment(scope, &path[0]);
        for name in &path[1..] {
            let mut next = Vec::new();
            for found in all {
                match found.target {
                    Target::Module(module) if name == "super" => {
                        next.push(Target::Module(self.parent_module(module)).into());
                    }
                    Target::Module(module) => {
                        let mut members = self.look_up(module, name, scope);
                        if members.is_empty() {
                            members.push(self.made_by_macro(module, name));
                        }
                        next.extend(self.reached(members, &found.steps, scope, module));
                    }
                    Target::Item { is_type: false, .. } => {}
                    Target::Item { .. } | Target::OtherCrate => next.push(found),
                }
            }
            all = next;
        }
        all
    }

    fn first_segment(&mut self, scope: ScopeId, name: &str) -> Vec<Found> {
        let module = match name {
            "crate" => ROOT,
            "self" => self.module_of(scope),
            "super" => self.parent_module(self.module_of(scope)),
            _ => return self.in_scope(scope, name),
        };
        vec![Target::Module(module).into()]
    }

    fn in_scope(&mut self, scope: ScopeId, name: &str) -> Vec<Found> {
        let here = &self.source.scopes[scope];
        let found = self.look_up(scope, name.trim_end_matches('!'), scope);
        if !found.is_empty() {
            found
        } else if here.is_block {
            self.in_scope(here.parent.unwrap(), name)
        } else {
            let by_order = name.strip_suffix('!').and_then(|name| self.macro_named(name));
            vec![by_order.unwrap_or(Target::OtherCrate.into())]
        }
    }

    /// Finds a name among a scope's own bindings, or else through its globs.
    fn look_up(&mut self, scope: ScopeId, name: &str, asker: ScopeId) -> Vec<Found> {
        let named = self.bindings(scope, name, asker);
        if !named.is_empty() {
            return named;
        }
        let mut all = Vec::new();
        for (index, binding) in self.source.scopes[scope].bindings.iter().enumerate() {
            if let Meaning::Import(path) = &binding.meaning
                && binding.name == "*"
                && self.can_follow(scope, index, asker)
            {
                self.following.push((scope, index));
                for glob in self.resolve(scope, path) {
                    if let Target::Module(module) = glob.target {
                        let members = self.look_up(module, name, scope);
                        all.extend(self.reached(members, &glob.steps, scope, module));
                    }
                }
                self.following.pop();
            }
        }
        all
    }

    fn bindings(&mut self, scope: ScopeId, name: &str, asker: ScopeId) -> Vec<Found> {
        let (here, mut all) = (&self.source.scopes[scope], Vec::new());
        for (index, binding) in here.bindings.iter().enumerate() {
            if binding.name != name || !self.can_follow(scope, index, asker) {
                continue;
            }
            match &binding.meaning {
                Meaning::Module(module) => all.push(Target::Module(*module).into()),
                Meaning::Import(path) => {
                    self.following.push((scope, index));
                    all.extend(self.resolve(scope, path));
                    self.following.pop();
                }
                meaning => {
                    let (file, is_type) = (here.file.clone(), matches!(meaning, Meaning::Type));
                    all.push(Target::Item { file, name: name.into(), is_type }.into());
                }
            }
        }
        all
    }

    fn can_follow(&self, scope: ScopeId, binding: usize, asker: ScopeId) -> bool {
        let scopes = &self.source.scopes;
        let mut around_asker = std::iter::successors(Some(asker), |id| scopes[*id].parent);
        !self.following.contains(&(scope, binding))
            && (!scopes[scope].bindings[binding].is_private || around_asker.any(|id| id == scope))
    }

    /// Puts the steps that led to `module` before those of each of its `members`.
    fn reached(
        &self,
        mut members: Vec<Found>,
        before: &[Step],
        asker: ScopeId,
        module: ScopeId,
    ) -> Vec<Found> {
        let [written_in, found_in] = [asker, module].map(|id| self.source.scopes[id].file.clone());
        let step = [Step { written_in, found_in }];
        for member in &mut members {
            member.steps = [before, &step, &member.steps].concat();
        }
        members
    }

    /// A name that a module has without showing it is an exported macro, or a macro defined it.
    fn made_by_macro(&self, module: ScopeId, name: &str) -> Found {
        let file = self.source.scopes[module].file.clone();
        let exported = self.macro_named(name).filter(|_| module == ROOT);
        exported.unwrap_or(Target::Item { file, name: name.into(), is_type: true }.into())
    }

    fn macro_named(&self, wanted: &str) -> Option<Found> {
        let (name, file) = self.source.macros.iter().find(|(name, _)| name == wanted)?.clone();
        Some(Target::Item { file, name, is_type: false }.into())
    }

    fn module_of(&self, mut scope: ScopeId) -> ScopeId {
        while self.source.scopes[scope].is_block {
            scope = self.source.scopes[scope].parent.unwrap();
        }
        scope
    }

    fn parent_module(&self, module: ScopeId) -> ScopeId {
        self.module_of(self.source.scopes[module].parent.unwrap_or(ROOT))
    }
}
