//! A case: what it needs, the rules that it checks, and its body.

use std::time::Duration;

use unirma::core::{Backend, Endpoint};

use crate::failure::Outcome;
use crate::rank::Rank;

/// What every rank of a case runs.
pub type Body<B> = fn(&Rank<B>, &mut Endpoint<B>) -> Outcome;

/// What is known of a case without running it.
#[derive(Clone, Debug)]
pub struct Spec {
    /// `group::case`.
    pub name: String,
    /// How many ranks it runs on.
    pub ranks: usize,
    /// The ids of the rules of `docs/semantics.md` that it checks.
    pub rules: Vec<&'static str>,
    /// How long it may take, before scaling.
    pub deadline: Duration,
    /// Whether it runs only when asked for, because it takes gigabytes.
    pub is_slow: bool,
}

impl Spec {
    /// The part of the name before `::`.
    pub fn group(&self) -> &str {
        self.name.split_once("::").map_or(&self.name, |(group, _)| group)
    }
}

/// A case, compiled for backend `B`. Declare them with [`cases!`](crate::cases).
pub struct Case<B: Backend> {
    pub(crate) spec: Spec,
    pub(crate) body: Body<B>,
}

impl<B: Backend> Case<B> {
    /// The case `name` in the group that `module` ends with. Spaces separate the `rules`.
    pub fn new(module: &str, name: &str, ranks: usize, rules: &'static str, body: Body<B>) -> Self {
        let group = module.rsplit_once("::").map_or(module, |(_, last)| last);
        let spec = Spec {
            name: format!("{group}::{name}"),
            ranks,
            rules: rules.split_whitespace().collect(),
            deadline: Duration::from_secs(20),
            is_slow: false,
        };
        Self { spec, body }
    }

    /// Changes the deadline from 20 seconds.
    #[must_use]
    pub fn seconds(mut self, seconds: u64) -> Self {
        self.spec.deadline = Duration::from_secs(seconds);
        self
    }

    /// Leaves the case out unless slow ones are asked for.
    #[must_use]
    pub fn slow(mut self) -> Self {
        self.spec.is_slow = true;
        self
    }
}

/// Defines `cases()`, which lists this module's cases: `function: ranks, "RULE-1 RULE-2";`.
///
/// Calls of [`Case`]'s methods may follow the rules, as in `, seconds(60), slow()`.
#[macro_export]
macro_rules! cases {
    ($($name:ident: $ranks:literal, $rules:literal $(, $option:ident($($value:expr)?))*;)*) => {
        pub(crate) fn cases<B: $crate::prelude::Backend>() -> Vec<$crate::Case<B>> {
            vec![$(
                $crate::Case::new(module_path!(), stringify!($name), $ranks, $rules, $name::<B>)
                    $(.$option($($value)?))*
            ),*]
        }
    };
}
