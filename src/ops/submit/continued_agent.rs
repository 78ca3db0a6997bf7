//! Compiles the one step of a continuation.

use std::path::PathBuf;

use super::pins;
use crate::compile::Compiler;
use crate::model::error::Result;
use crate::model::id::StepId;
use crate::model::plan::Workflow;
use crate::model::spec::ContinuedAgent;
use crate::model::task::{self, AgentCall, Call, Session, Task};
use crate::ops::Context;
use crate::runtime::pin::Pinner;
use crate::store::RunDir;

/// The one step of a continuation.
pub fn only_step() -> StepId {
    StepId::RUN.child(0)
}

/// Where `run` keeps its copy of a conversation. One that is in its CLI's own folders is not copied.
pub fn conversation_copy(run: &RunDir, session: &Session) -> Option<PathBuf> {
    let file = session.file.as_ref().filter(|file| file.starts_with(run.home().root()))?;
    Some(run.sessions_dir(&only_step()).join(file.file_name()?))
}

/// `run` is where the new run will be.
pub fn compile(
    context: &Context,
    compiler: &mut Compiler,
    agent: &ContinuedAgent,
    run: &RunDir,
    text: String,
) -> Result<Workflow> {
    let name = &agent.call.runtime;
    if let Some(mut runtime) = agent.runtime.clone() {
        // The version that it was pinned to may be gone, but its conversation is where it was.
        if let Some(change) = pins::loss(context, &runtime, &compiler.cwd) {
            let pinner = Pinner { cache: context.home.cache() };
            runtime.pin = pinner.repin(&runtime, &context.environ, &compiler.cwd)?;
            compiler.note(format!("{change}, so {name} is pinned as it is now"));
        }
        compiler.runtimes.insert(name.clone(), runtime);
    }
    agent.notes.iter().for_each(|note| compiler.note(note.clone()));

    let conversation = match agent.session.clone() {
        Some(session) => {
            let file = conversation_copy(run, &session).or(session.file.clone());
            task::Context::Continued(Session { file, ..session })
        }
        None => task::Context::Fresh,
    };
    let call = AgentCall {
        system_prompt: compiler.store_prompt(agent.system_prompt.trim()),
        context: conversation,
        ..agent.call.clone()
    };
    compiler.check_models(&call)?;
    let sandbox = agent.options.sandbox.clone().or(compiler.sandbox().cloned());
    let options = task::Options { sandbox, ..agent.options.clone() };
    let step = Task { call: Call::Agent(Box::new(call)), input: "{task}".into(), options };
    let workflow = compiler.workflow(agent.call.name.clone(), text, vec![step.into()], Vec::new())?;

    let old_dir = agent.run_dir.to_string_lossy();
    let new_dir = run.path().to_string_lossy();
    let inputs = agent.inputs.iter().map(|(name, value)| (name.clone(), value.replace(&*old_dir, &new_dir)));
    Ok(Workflow { inputs: inputs.collect(), ..workflow })
}
