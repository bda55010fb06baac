//! The rules of `docs/semantics.md` and the cases cover each other.

use std::collections::BTreeSet;

use rma_conformance::builtin;

fn rules() -> Vec<&'static str> {
    let items = include_str!("../../docs/semantics.md").lines();
    items.filter_map(|line| Some(line.strip_prefix("- **")?.split_once("**")?.0)).collect()
}

#[test]
fn every_rule_has_a_case() {
    let suite = builtin();
    let is_cited = |rule: &&str| suite.specs().any(|case| case.rules.contains(rule));
    let unchecked: Vec<_> = rules().into_iter().filter(|rule| !is_cited(rule)).collect();
    assert!(unchecked.is_empty(), "no case cites {unchecked:?}");
}

#[test]
fn every_case_cites_rules_that_exist() {
    let rules = rules();
    for case in builtin().specs() {
        assert!(!case.rules.is_empty(), "{} cites no rule", case.name);
        for rule in &case.rules {
            assert!(rules.contains(rule), "{} cites {rule}, which is not a rule", case.name);
        }
    }
}

#[test]
fn no_id_or_name_is_used_twice() {
    let (suite, mut seen) = (builtin(), BTreeSet::new());
    for name in suite.specs().map(|case| &*case.name).chain(rules().iter().copied()) {
        assert!(seen.insert(name), "{name} is used twice");
    }
}

#[test]
fn every_case_has_one_to_four_ranks() {
    builtin().specs().for_each(|case| assert!((1..=4).contains(&case.ranks), "{}", case.name));
}
