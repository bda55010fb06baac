//! Naming and opening backends.

use unirma::{BACKEND_VARIABLE, ErrorKind, Selector, open_endpoint};

use crate::support::{assert_error, play, played, rerun};

#[test]
fn every_form_parses_and_prints() {
    let forms = [
        ("", "auto"),
        (" Auto ", "auto"),
        ("LOOPBACK", "loopback"),
        ("loopback:", "loopback"),
        (" sim ", "sim"),
        ("Sim : Packets , SEED = 7", "sim:seed=7,packets"),
        ("ofi", "ofi"),
        ("OFI: Verbs;ofi_rxm", "ofi:verbs;ofi_rxm"),
        ("Verbs:rocep1S0", "verbs:rocep1S0"),
        (" Loopback + OFI:tcp", "loopback+ofi:tcp"),
        ("loopback+verbs", "loopback+verbs"),
        ("portals", "portals"),
        ("tofu", "tofu"),
        ("tofu:FJMPI", "tofu:fjmpi"),
    ];
    for (typed, printed) in forms {
        let selector: Selector = typed.parse().unwrap();
        assert_eq!(selector.to_string(), printed);
        assert_eq!(printed.parse::<Selector>().unwrap(), selector);
    }
}

#[test]
fn a_mistake_lists_what_is_valid() {
    for typed in
        ["lopback", "loopback:fast", "tofu:x", ":sim", "sim loopback", "loopback+", "loopback+sim"]
    {
        assert_error(typed.parse::<Selector>(), ErrorKind::Invalid, "use auto, loopback, sim");
    }
    assert_error("sim:seed=-1".parse::<Selector>(), ErrorKind::Invalid, "seed=N");
}

#[test]
fn a_backend_that_is_not_compiled_says_so() {
    let names = ["loopback", "ofi:tcp", "verbs", "portals", "tofu:fjmpi"];
    for selector in names.map(|name| name.parse::<Selector>().unwrap()) {
        if !selector.is_compiled() {
            let words = format!("has no {} backend", selector.name());
            assert_error(open_endpoint(&selector), ErrorKind::Unavailable, &words);
        }
    }
    assert_eq!(Selector::Loopback.is_compiled(), cfg!(feature = "loopback"));
}

#[test]
fn the_automatic_choice_is_never_an_emulator() {
    match open_endpoint(&Selector::Auto) {
        Ok(mut ep) => assert!(!ep.info().emulated),
        Err(error) => assert!(!Selector::Loopback.is_compiled(), "{error}"),
    }
}

#[test]
fn the_variable_chooses() {
    play(|| match Selector::from_env() {
        Ok(Selector::Auto) => println!("chose nothing"),
        Ok(_) => println!("chose {}", unirma::open().unwrap().info().name),
        Err(error) => println!("{error}"),
    });
    for (value, words) in [
        (" SIM ", "chose sim"),
        ("", "chose nothing"),
        ("simm", "read UNIRMA_BACKEND failed: \"simm\" is not a backend"),
    ] {
        let mut command = rerun("selectors::the_variable_chooses");
        let output = command.env(BACKEND_VARIABLE, value).output().unwrap();
        let output = String::from_utf8_lossy(&output.stdout);
        assert!(output.contains(words) && played(&output) == 1, "{output}");
    }
}
