//! Whether an agent's attempt can take messages while it works.

use runner::environ::Environ;

use crate::model::pin::Runtime;
use crate::model::talk::Liveness;
use crate::model::task::Task;

pub fn of(task: &Task, runtime: &Runtime, environ: &Environ) -> Liveness {
    let (Some(call), Some(cli)) = (task.agent(), super::driven(runtime)) else {
        return Liveness::CustomRuntime;
    };
    let traits = cli.traits();
    let is_recent = runtime
        .pin
        .version
        .as_deref()
        .is_some_and(|version| super::version_numbers(version)[..] >= traits.live_since[..]);
    match runtime.live {
        _ if traits.is_acp() => Liveness::Live,
        _ if task.options.backend.is_remote() => Liveness::Cluster,
        Some(false) => Liveness::TurnedOff,
        None if !is_recent => Liveness::Version,
        None if !cli.takes_live(runtime.command.get(1..).unwrap_or_default()) => Liveness::Arguments,
        _ if !cli.takes_live(&call.args) => Liveness::Arguments,
        _ if traits.one_shot_key.is_some_and(|name| super::variable(environ, name).is_some()) => Liveness::Login,
        Some(true) | None => Liveness::Live,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn table() {
        let table = [
            ("pi", Some("1.10.0"), "--extension x.ts --offline", Liveness::Live),
            ("pi", Some("1.9.12"), "", Liveness::Version),
            ("pi", None, "", Liveness::Version),
            ("pi", Some("2.0.0-rc1"), "--offline @notes.md", Liveness::Arguments),
            ("claude", Some("2.1.358"), "--max-turns 3", Liveness::Live),
            ("claude", Some("2.2.0"), "--input-format=text", Liveness::Arguments),
            ("codex", Some("0.177.3"), "-c a=1 --config=b=2 --enable x", Liveness::Live),
            ("codex", Some("0.177.3"), "--output-schema s.json", Liveness::Arguments),
            ("text", Some("9.0.0"), "", Liveness::CustomRuntime),
        ];
        for (format, version, args, expected) in table {
            let args: Vec<&str> = args.split_whitespace().collect();
            let task = serde_json::from_value(json!({"call": {"agent": {"args": args}}, "input": ""})).unwrap();
            let pin = json!({"path": "/x", "sha256": "", "foundAt": "/x", "version": version});
            let runtime = json!({"command": ["x"], "format": format, "flags": true, "prices": {}, "pin": pin});
            let runtime = serde_json::from_value(runtime).unwrap();
            assert_eq!(of(&task, &runtime, &Environ::new()), expected, "{format} {version:?} {args:?}");
        }
    }
}
