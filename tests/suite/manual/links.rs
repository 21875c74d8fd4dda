//! Each relative link names a file that exists, and a heading that the file has.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<PathBuf> {
    let entries =
        ["", "docs"].into_iter().flat_map(|it| Path::new(ROOT).join(it).read_dir().unwrap());
    entries
        .map(|it| it.unwrap().path())
        .filter(|it| it.extension().is_some_and(|it| it == "md"))
        .collect()
}

fn prose_of(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

fn anchor_of(heading: &str) -> String {
    let kept = heading
        .trim_start_matches('#')
        .trim()
        .chars()
        .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    String::from_iter(kept).to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let (link, mut count, mut broken) =
        (Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap(), 0, Vec::new());
    for page in pages() {
        for found in link.captures_iter(&prose_of(&page)) {
            let target =
                if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has = |anchor: &str| {
                prose_of(&target).lines().any(|it| it.starts_with('#') && anchor_of(it) == anchor)
            };
            let is_good = target.exists() && found.get(2).is_none_or(|it| has(it.as_str()));
            broken.extend((!is_good).then(|| format!("{}: {}", page.display(), &found[0])));
            count += 1;
        }
    }
    assert!(broken.is_empty() && count > 200, "of {count}: {broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = prose_of(&Path::new(ROOT).join("README.md"));
    for name in pages().iter().map(|it| it.strip_prefix(ROOT).unwrap().display().to_string()) {
        assert!(name == "README.md" || readme.contains(&format!("]({name})")), "{name}");
    }
}
