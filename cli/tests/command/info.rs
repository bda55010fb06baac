use crate::{assert_fails, json, printed, unirma};

#[test]
fn text_names_each_backend_and_what_it_does() {
    let text = printed(&mut unirma("info"));
    for words in ["loopback: usable\n", "sim: usable (a test tool", "shared memory", "default: "] {
        assert!(text.contains(words), "{words:?} is not in: {text}");
    }
}

#[test]
fn json_has_the_same_facts() {
    let info = json(&mut unirma("info --format JSON"));
    let backends = info["backends"].as_array().unwrap();
    let named = |name: &str| backends.iter().find(|backend| backend["name"] == name).unwrap();
    assert_eq!(named("loopback")["usable"], true);
    assert_eq!(named("loopback")["passive_target"], true);
    assert_eq!(named("sim")["emulated"], true);
}

#[test]
fn the_default_follows_the_variable_and_a_bad_one_is_explained() {
    let with = |value| json(unirma("info --format json").env("UNIRMA_BACKEND", value));
    assert_eq!(with(" SIM ")["default"], "sim");
    let bad = with("no \"such\" fabric");
    assert!(bad["default"].is_null());
    assert!(bad["default_error"].as_str().unwrap().contains("loopback"), "{bad}");
}

#[test]
fn an_unknown_format_lists_the_known_ones() {
    assert_fails(&mut unirma("info --format xml"), 2, &["xml", "text", "json"]);
}
