//! Generates a policy of one rule, in which a key may be missing, misplaced or malformed.

use super::case::Case;
use super::{buzz, servers};
use crate::support::random::Random;

const STRAY_KEYS: [(&str, &[&str]); 11] = [
    (
        "tools",
        &[
            "[]",
            "['get_memory']",
            "['send_message']",
            "['send_*']",
            "['a,b']",
            "[' read']",
            "'read'",
        ],
    ),
    (
        "channels",
        &["[]", "['*']", "['{book}']", "['{mode}']", "['{absent}']", "['general']", "['{room}']"],
    ),
    ("slugs", &["[]", "['core']", "['Notes']", "['notes/*']", "['?ore']", "['{book}']"]),
    ("prompts", &["[]", "['greet']", "['{book}']"]),
    (
        "resources",
        &[
            "[]",
            "['*']",
            "['notes://{absent}']",
            "['notes://a/../b']",
            "['notes://{x:float}']",
            "['plain']",
        ],
    ),
    (
        "args",
        &[
            "{}",
            "{ '*' = 'a' }",
            "{ '*' = 5 }",
            "{ n = { min = 5, max = 1 } }",
            "{ a = { regex = '(' } }",
            "{ a = '{absent}' }",
            "{ path = { under = 'srv' } }",
            "{ a = {} }",
        ],
    ),
    ("optional_args", &["{}", "{ path = 'a' }", "{ '*' = 'a' }"]),
    ("other_args", &["'any'", "'none'"]),
    ("rate", &["'2/h'", "'0/h'"]),
    ("target", &["'buzz'", "'activity'", "'s'", "'session'", "'absent'"]),
    ("hosts", &["['example.test']"]),
];

pub fn case(random: &mut Random) -> Case {
    let is_allow = random.percent(50);
    let mut rule = match random.below(8) {
        0..=2 => buzz::any_rule(random, is_allow),
        3 => buzz::activity_rule(random, is_allow),
        _ => servers::any_rule(random, is_allow),
    };
    if random.percent(30) {
        rule.keys.remove(random.below(rule.keys.len()).max(1).min(rule.keys.len() - 1));
    } else {
        let (key, values) = random.pick(&STRAY_KEYS);
        rule.set(key, random.pick(values));
    }
    let mut case = Case::default();
    case.add_role(random, &[rule]);
    case
}
