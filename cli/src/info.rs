//! `unirma info`: what each backend can do here.

use std::fmt::Write as _;
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use serde_json::{Value, json};
use unirma::{Info, Selector};

use crate::size;

#[derive(clap::Args)]
pub struct Args {
    /// How to print the report
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// What a selector opens, or why it does not.
type Probe = unirma::Result<Info>;

/// What a job would open, or why it would fail.
type Choice = unirma::Result<Selector>;

fn probe(selector: &Selector) -> Probe {
    Ok(unirma::open_endpoint(selector)?.info())
}

/// What a job on several hosts gets, if they are all like this one.
fn across_hosts() -> Choice {
    match Selector::from_env()? {
        Selector::Auto => Selector::automatic_across_hosts(),
        named => Ok(named),
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let backends: Vec<_> =
        Selector::compiled().iter().map(|selector| (selector.name(), probe(selector))).collect();
    let default = Selector::from_env().and_then(|selector| probe(&selector));
    let across = across_hosts();
    crate::print(&match args.format {
        Format::Text => text(&backends, &default, &across)?,
        Format::Json => format!("{:#}\n", json(&backends, &default, &across)),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn text(backends: &[(&str, Probe)], default: &Probe, across: &Choice) -> Result<String> {
    let mut text = String::new();
    for (name, probe) in backends {
        match probe {
            Ok(info) => {
                let note = if info.emulated { " (a test tool, not a real fabric)" } else { "" };
                writeln!(text, "{name}: usable{note}")?;
                for (label, value) in facts(info) {
                    writeln!(text, "  {label:<22}{value}")?;
                }
            }
            Err(error) => writeln!(text, "{name}: not usable\n  {error}")?,
        }
        text.push('\n');
    }
    match default {
        Ok(info) => writeln!(text, "default: {}", info.name)?,
        Err(error) => writeln!(text, "default: none: {error}")?,
    }
    match across {
        Ok(selector) => writeln!(text, "across hosts: {selector}")?,
        Err(error) => writeln!(text, "across hosts: none: {error}")?,
    }
    Ok(text)
}

fn facts(info: &Info) -> [(&'static str, String); 7] {
    let boundaries: Vec<_> = info.boundaries.iter().copied().map(size::show).collect();
    let longest = match info.max_message {
        bytes if bytes >= isize::MAX as usize => "no limit".to_owned(),
        bytes => size::show(bytes),
    };
    [
        ("keyed put and get", info.keyed.to_string()),
        ("keyed atomics", info.atomics.to_string()),
        ("matching, triggers", info.matching.to_string()),
        ("passive target", if info.passive_target { "yes" } else { "no" }.to_owned()),
        ("longest message", longest),
        ("objects of each kind", info.max_objects.to_string()),
        ("protocol changes at", boundaries.join(", ")),
    ]
}

fn json(backends: &[(&str, Probe)], default: &Probe, across: &Choice) -> Value {
    let backend = |(name, probe): &(&str, Probe)| match probe {
        Ok(info) => json!({
            "name": name,
            "usable": true,
            "emulated": info.emulated,
            "keyed": info.keyed.to_string(),
            "atomics": info.atomics.to_string(),
            "matching": info.matching.to_string(),
            "passive_target": info.passive_target,
            "max_message": info.max_message,
            "max_objects": info.max_objects,
            "boundaries": info.boundaries,
        }),
        Err(error) => json!({ "name": name, "usable": false, "reason": error.to_string() }),
    };
    json!({
        "backends": backends.iter().map(backend).collect::<Value>(),
        "default": default.as_ref().ok().map(|info| &info.name),
        "default_error": default.as_ref().err().map(ToString::to_string),
        "across_hosts": across.as_ref().ok().map(ToString::to_string),
        "across_hosts_error": across.as_ref().err().map(ToString::to_string),
    })
}
