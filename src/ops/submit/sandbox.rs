//! What a submit checks and records for a run whose steps are confined.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use runner::attempt::Outcome;
use runner::program;
use runner::sandbox::{self, Access, Command, HOW_TO_INSTALL, SandboxPolicy, SetupError, real};

use super::hidden;
use crate::backend::sandbox::{ConfinedProcess, SETTINGS};
use crate::catalog::sandbox::absolute;
use crate::compile::Compiler;
use crate::model::error::{Error, Result};
use crate::model::hint::{Hint, hint};
use crate::model::option::SpecOption;
use crate::model::plan::Workflow;
use crate::model::sandbox::{Confinement, Sandbox};
use crate::model::spec::{RunSpec, Target};
use crate::model::task::Task;
use crate::ops::Context;
use crate::runtime::providers::Provided;
use crate::store::Bounds;
use crate::worktree::{Git, checkout};

/// Finds bubblewrap, and starts a process with it and with each kind of mount that a step gets.
pub fn try_out(context: &Context) -> Result<PathBuf> {
    sandbox::check_support().map_err(with_fix)?;
    let program = find(context)?;
    let argv = ["sh", "-c", ""].map(Into::into).into();
    let command = Command { program: Some("/bin/sh".into()), argv, cwd: "/".into(), ..Command::default() };
    let mut policy = SandboxPolicy::new(program.clone(), false);
    let temporary = real(Path::new("/tmp"));
    policy.set(&temporary, Access::Private);
    policy.show(temporary.clone(), temporary.join("written"), Access::Write);
    policy.show(temporary.clone(), temporary.join("read"), Access::Read);
    ["/run", "/etc/passwd"].iter().for_each(|path| policy.set(path, Access::Hidden));
    match sandbox::run(&policy, command, [None; 3], Some(Duration::from_secs(60))) {
        Ok(Some(Outcome::Code(0))) => Ok(program),
        Ok(outcome) => Err(Error::new(format!("a trial of the sandbox ended with {outcome:?}"))),
        Err(error) => Err(with_fix(error)),
    }
}

fn with_fix(error: std::io::Error) -> Error {
    match error.downcast::<SetupError>() {
        Ok(SetupError { message, fix }) => Error::new(message).hint(fix),
        Err(error) => error.into(),
    }
}

fn find(context: &Context) -> Result<PathBuf> {
    let found = program::find(sandbox::PROGRAM, &context.environ, Path::new("/")).map(|found| real(&found));
    found.map_err(|missing| Error::new(format!("the sandbox needs bubblewrap, and {missing}")).hint(HOW_TO_INSTALL))
}

/// `None` if no step of `work` has a sandbox.
pub fn plan(
    context: &Context,
    compiler: &mut Compiler,
    workflow: &Workflow,
    spec: &RunSpec,
) -> Result<Option<Confinement>> {
    let tasks = workflow.tasks();
    let confined: Vec<(&Task, &Sandbox)> =
        tasks.iter().filter_map(|task| Some((*task, task.options.sandbox.as_ref()?))).collect();
    if confined.is_empty() {
        return Ok(None);
    }
    let dirs: BTreeSet<&PathBuf> = confined
        .iter()
        .filter(|(task, _)| task.options.tree.is_none())
        .map(|(task, _)| task.options.cwd.as_ref().unwrap_or(&workflow.cwd))
        .collect();
    let granted: BTreeSet<&PathBuf> = confined.iter().flat_map(|(_, sandbox)| &sandbox.write).collect();
    let writable: BTreeMap<PathBuf, PathBuf> = dirs.union(&granted).map(|&path| (path.clone(), real(path))).collect();
    let top = checkout::project(&workflow.cwd);
    writable.iter().try_for_each(|(named, real)| check_place(named, real, top, &writable))?;
    let mut confinement = Confinement {
        settings_file: context.settings_file.clone(),
        writable,
        by_flags: by_flags(context, spec, &workflow.cwd),
        ..Confinement::default()
    };

    let is_all_remote =
        confined.iter().all(|(task, _)| task.options.backend.is_remote() && task.options.tree.is_none());
    let found = if is_all_remote && sandbox::check_support().is_ok() {
        find(context).or_else(|_| Ok(Path::new("/usr/bin").join(sandbox::PROGRAM)))
    } else {
        try_out(context)
    };
    match found {
        Ok(program) if confinement.is_exposed(&program) => {
            let error = Error::new(format!("a step could replace {}, which is what confines it", program.display()));
            return Err(error.hint("run it in another directory, or take that folder out of `write` and PATH"));
        }
        Ok(program) => confinement.bubblewrap = program,
        Err(error) if compiler.checking => compiler.note(error.to_string()),
        Err(error) => return Err(error),
    }
    if let Some(bounds) = &context.bounds {
        hold_to(bounds, &confinement, &tasks, &dirs)?;
        confinement.checkout = bounds.checkout.clone();
        confinement.locked.extend(bounds.walls.paths_with(Access::Locked).cloned());
    } else if top.join(".git").exists() {
        confinement.checkout = Some(top.to_owned());
        confinement.locked.extend(gits_own(&Git::new(&context.environ, top)));
    }
    let home = context.variable("HOME").map(Path::new);
    for dir in dirs.into_iter().map(PathBuf::as_path).chain([top]).chain(home) {
        confinement.locked.extend(SETTINGS.map(|name| dir.join(name)));
    }
    confinement.locked.extend(compiler.sources.borrow().iter().map(|file| real(&workflow.cwd.join(file))));
    for pin in compiler.runtimes.values().filter(|runtime| runtime.flags).map(|runtime| &runtime.pin) {
        confinement.locked.extend(pin.package.iter().filter_map(|file| file.path.parent()).map(Path::to_owned));
    }
    confinement.locked.insert(context.program.clone());
    if let Some(path) = granted
        .iter()
        .find(|path| real(path).starts_with(real(context.home.root())))
        .filter(|_| context.bounds.is_none())
    {
        return Err(Error::new(format!("{} is in the state directory, which no confined step sees", path.display())));
    }
    if let Some(floor) = compiler.floor().filter(|_| context.bounds.is_none()) {
        hold_to_floor(context, floor, &confinement, workflow)?;
    }
    let git = confinement.checkout.as_ref().map(|top| Git::new(&context.environ, top));
    let hidden: BTreeSet<&PathBuf> = confined.iter().flat_map(|(_, sandbox)| &sandbox.hide).collect();
    for path in
        hidden.into_iter().filter(|path| context.bounds.as_ref().is_none_or(|it| !it.sandbox.hide.contains(*path)))
    {
        // What a step has from an earlier run was looked at then, and nobody could take it out of `hide` now.
        let is_usual = compiler.floor().is_some_and(|floor| floor.hide.contains(path));
        if matches!(spec.target, Target::Command(_) | Target::Named(_)) || is_usual && spec.origin.work().is_some() {
            hidden::check(path, is_usual, git.as_ref(), workflow.has_trees())?;
        }
    }
    Ok(Some(confinement))
}

/// What this run's flags grant, and those of the runs that it goes on from.
fn by_flags(context: &Context, spec: &RunSpec, cwd: &Path) -> Sandbox {
    let earlier = spec.origin.work().and_then(|work| work.confined.as_ref());
    let mut granted = earlier.map(|confined| confined.confinement.by_flags.clone()).unwrap_or_default();
    if let Some(flags) = &spec.options.defaults.sandbox {
        granted.write.extend(flags.write.iter().map(|path| absolute(path, cwd, context.variable("HOME"))));
        granted.env.extend(flags.env.iter().cloned());
    }
    granted
}

/// Refuses a chain whose `cwd` or `output` reaches past the sandbox that its submitter has chosen.
fn hold_to_floor(context: &Context, floor: &Sandbox, confinement: &Confinement, workflow: &Workflow) -> Result<()> {
    let (dir, sandbox) = (real(&workflow.cwd), &Sandbox { write: BTreeSet::new(), ..floor.clone() });
    let (home, environ) = (&context.home, &context.environ);
    let cell = ConfinedProcess {
        confinement,
        sandbox,
        home,
        environ,
        dir: Some((&dir, Access::Write)),
        agent: None,
        given: BTreeSet::new(),
        provided: Provided::default(),
        repository: None,
        needs: Vec::new(),
    };
    let mut walls = cell.policy()?;
    floor.write.iter().for_each(|path| walls.set(real(path), Access::Write));
    for options in workflow.tasks().iter().map(|task| &task.options) {
        let cwd = options.cwd.clone().filter(|cwd| options.tree.is_none() && *cwd != workflow.cwd);
        let output = options.output.as_ref().filter(|path| leads_out(path)).map(PathBuf::from);
        let is_open = |path: &Path| {
            let in_home = path
                .strip_prefix("~")
                .ok()
                .zip(context.variable("HOME"))
                .map(|(rest, home)| Path::new(home).join(rest));
            let path = in_home.unwrap_or(path.into());
            path.is_absolute() && !path.to_string_lossy().contains("..") && walls.lets_write(&real(&path))
        };
        if let Some(path) = cwd.into_iter().chain(output).find(|path| !is_open(path)) {
            let error =
                format!("a chain cannot loosen the sandbox that it is run in: it would write {}", path.display());
            return Err(Error::new(error).hint(hint![
                "whoever submits it can grant a path, with ",
                SpecOption::SandboxWrite,
                " or in the settings"
            ]));
        }
    }
    Ok(())
}

/// Whether an `output` may lie outside the chain directory.
fn leads_out(path: &str) -> bool {
    path.starts_with(['/', '~']) || path.contains("..")
}

/// A link in the project, or in another writable place, may be what an earlier step left for this submit to find.
fn check_place(named: &Path, real: &Path, top: &Path, writable: &BTreeMap<PathBuf, PathBuf>) -> Result<()> {
    if real.parent().is_none() {
        return Err(Error::new("a step that can write all of / has no sandbox").hint("name a folder, or run it in one"));
    }
    let mut outer = writable.iter().map(|(named, real)| (named.as_path(), real.as_path())).chain([(top, top)]);
    match outer.any(|(outer, outer_real)| named.strip_prefix(outer).is_ok_and(|rest| outer_real.join(rest) != real)) {
        true => Err(Error::new(format!("{} is reached through a link, which a step could have made", named.display()))
            .hint(format!("if {} is meant, name that", real.display()))),
        false => Ok(()),
    }
}

/// What git acts on in a checkout, besides `.git`.
fn gits_own(git: &Git) -> Vec<PathBuf> {
    let hooks =
        git.for_user().run(&["rev-parse", "--path-format=absolute", "--git-path", "hooks"]).ok().map(PathBuf::from);
    let origins = git.run(&["config", "-z", "--list", "--show-origin", "--name-only"]).unwrap_or_default();
    let files = origins.split('\0').filter_map(|origin| origin.strip_prefix("file:")).map(|file| git.dir().join(file));
    let submodules = checkout::submodules(git).into_iter().map(|path| git.dir().join(path).join(".git"));
    files.chain(hooks).chain(submodules).chain([checkout::common_dir(git.dir())]).collect()
}

/// Refuses a run that would reach further than the step that starts it.
fn hold_to(bounds: &Bounds, confinement: &Confinement, tasks: &[&Task], dirs: &BTreeSet<&PathBuf>) -> Result<()> {
    let refusal = |what: String| Err(Error::new(format!("a run that is started from a sandbox cannot {what}")));
    for (named, real) in &confinement.writable {
        let is_only_read = bounds.sandbox.is_read_only && dirs.contains(named) && bounds.walls.shows(real);
        if !bounds.walls.lets_write(real) && !is_only_read {
            return refusal(format!("work in {}, where the step cannot write", named.display()));
        }
    }
    for options in tasks.iter().map(|task| &task.options) {
        if options.backend.is_remote() {
            return refusal(format!("use {}", options.backend))
                .map_err(|error| error.hint(hint!["add ", Hint::OptionValue(SpecOption::Backend, "local")]));
        } else if let Some(path) = options.output.as_ref().filter(|path| leads_out(path)) {
            return refusal(format!("have its `output` at {path}, outside its chain directory"));
        }
    }
    Ok(())
}
