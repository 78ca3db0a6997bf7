//! Fills in a step's templates, and writes what an agent is told.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Component, Path, PathBuf};

use runner::durable;

use super::Supervisor;
use crate::engine::{Source, TaskRun};
use crate::judge::prompt::{self, Standing};
use crate::judge::review;
use crate::model::fact::{Ending, Item, Launch};
use crate::model::id::{JobId, Part, StepId};
use crate::model::limits::Limit;
use crate::model::outcome::{Fault, Reason};
use crate::model::task::AgentCall;
use crate::model::template::{self, Piece};
use crate::model::{tools, units};
use crate::runtime;

/// What Linux allows in one argument or variable, less room for a name. macOS only limits their sum.
const LONGEST_WORD: u64 = (128 << 10) - 256;

/// How much of a `{diff}` an agent is given. More would crowd out its context.
const LONGEST_DIFF: u64 = 256 << 10;

const CARRY_ON: &str = "Your last turn was interrupted. Check what is already done, finish the task above, and give your full final answer.";

const HOW_TO_ASK: &str = "If you cannot go on without a person's decision, run `\"$COHORT_BIN\" ask \"QUESTION\"` in your shell. \
    It prints the answer. If it is cut short first, end your turn: the answer will then come as a message.";

const HOW_TO_GIVE_UP: &str = "Your work will be checked. If you cannot do the task properly, do not weaken, skip or \
    special-case a test to get past the check. Run `\"$COHORT_BIN\" return --failed \"REASON\"` in your shell instead, and \
    end your turn. A person will read the reason.";

const DO_NOT_TICK: &str =
    "This task is marked as done for you when your work lands, so leave the backlog's tasks as they are.";

/// Why a job could not be prepared.
pub enum StepError {
    /// The step fails.
    Step(Fault),
    /// The supervisor cannot go on just now.
    Storage(io::Error),
}

impl From<Fault> for StepError {
    fn from(fault: Fault) -> StepError {
        StepError::Step(fault)
    }
}

impl From<io::Error> for StepError {
    fn from(error: io::Error) -> StepError {
        match error.kind() {
            _ if durable::is_transient(&error) => StepError::Storage(error),
            ErrorKind::FileTooLarge => Fault::new(Reason::SizeLimit, error).into(),
            _ => Fault::new(Reason::Storage, error).into(),
        }
    }
}

/// A buffer that refuses to grow past a limit, so that a huge output is never read whole.
struct Capped {
    bytes: Vec<u8>,
    limit: u64,
    refusal: String,
}

impl Capped {
    fn start_paragraph(&mut self) -> io::Result<()> {
        if self.bytes.is_empty() { Ok(()) } else { self.write_all(b"\n\n") }
    }
}

impl Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if (self.bytes.len() + bytes.len()) as u64 > self.limit {
            return Err(io::Error::new(ErrorKind::FileTooLarge, self.refusal.clone()));
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn word_too_long() -> String {
    format!(
        "an argument or a variable is past the system's limit of {}; pass large text on stdin",
        units::size(128 << 10)
    )
}

/// A file that tasks would share, in a folder of one's own. A device such as /dev/null can be shared.
pub fn apart(path: &Path, step: &StepId) -> PathBuf {
    let is_device = path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir());
    match path.file_name() {
        Some(name) if !is_device => path.with_file_name(step.to_string()).join(name),
        Some(_) | None => path.to_owned(),
    }
}

/// Bytes as an argument or a variable.
pub fn word(bytes: Vec<u8>) -> Result<String, Fault> {
    if bytes.len() as u64 > LONGEST_WORD {
        return Err(Fault::new(Reason::SizeLimit, word_too_long()));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| {
        Fault::new(Reason::Spawn, "an argument or a variable would hold binary data; pass that on stdin")
    })
}

impl Supervisor<'_> {
    pub(super) fn render(&self, template: &str, step: &StepId, out: &mut dyn Write) -> Result<(), StepError> {
        self.engine.with_scope(step, |scope, items| {
            template::split(template, scope)
                .into_iter()
                .try_for_each(|piece| self.render_piece(piece, step, items, out))
        })
    }

    fn render_piece(
        &self,
        piece: Piece,
        step: &StepId,
        items: &[(String, &Item)],
        out: &mut dyn Write,
    ) -> Result<(), StepError> {
        let engine = &self.engine;
        let source = match piece {
            Piece::Text(text) => Source::Text(text.to_owned()),
            Piece::Brace => Source::Text("{".into()),
            Piece::Task => Source::Text(self.plan.workflow.task.clone()),
            Piece::ChainDir => Source::Text(self.run.chain_dir().to_string_lossy().into_owned()),
            Piece::Previous => engine.previous(step),
            Piece::Until => engine.until(step),
            Piece::Diff => return self.render_diff(step, out),
            Piece::Output(name, None) => engine.named(name, step),
            Piece::Output(name, Some(path)) => Source::Text(self.field(name, path, step)?),
            Piece::Input(name) => match engine.inputs(step).get(name) {
                Some(&input) => Source::Text(self.input_text(input)?),
                None => Source::Text(format!("{{inputs.{name}}}")),
            },
            Piece::Item(name, path) => {
                let item = items.iter().rfind(|(known, _)| known == name);
                let missing = || format!("its item has no `{}`, which a template names", path.unwrap_or_default());
                let text = item.and_then(|(_, item)| template::item_text(&item.value, path));
                Source::Text(text.ok_or_else(|| Fault::new(Reason::Schema, missing()))?)
            }
        };
        self.refuse_cut(&source)?;
        Ok(self.run.write_output(&source, out)?)
    }

    /// An agent can read the rest of a long one for itself.
    fn render_diff(&self, step: &StepId, out: &mut dyn Write) -> Result<(), StepError> {
        if self.plan.worktrees.is_none() {
            return Ok(writeln!(out, "[The changes could not be listed, since git cannot record this directory.]")?);
        }
        let path = self.run.diff_file(step);
        let file = File::open(&path).map_err(durable::at(&path))?;
        let is_agent = self.engine.task(step).is_some_and(|task| task.spec.agent().is_some());
        let most = if is_agent { LONGEST_DIFF.min(self.plan.limits.prompt_size / 2) } else { u64::MAX };
        if io::copy(&mut (&file).take(most), out)? < file.metadata()?.len() {
            write!(out, "\n[The diff is cut here. All of it is in {}]\n", path.display())?;
        }
        Ok(())
    }

    fn refuse_cut(&self, source: &Source) -> Result<(), Fault> {
        let Some(job) = source.cut() else { return Ok(()) };
        let refusal = self.plan.limits.refusal(
            Limit::LogSize,
            &format!("the output of step {} was cut and cannot be handed on, as it", job.step),
        );
        Err(Fault::new(Reason::SizeLimit, refusal))
    }

    /// A template as an argument or a variable.
    pub(super) fn render_word(&self, template: &str, step: &StepId) -> Result<String, StepError> {
        let mut out = Capped { bytes: Vec::new(), limit: LONGEST_WORD, refusal: word_too_long() };
        self.render(template, step, &mut out)?;
        Ok(word(out.bytes)?)
    }

    pub(super) fn read_bounded(&self, source: &Source, what: &str) -> io::Result<Result<Vec<u8>, Fault>> {
        let limits = &self.plan.limits;
        Ok(match durable::optional(self.run.read_output(source, limits.prompt_size))? {
            None => Err(Fault::new(Reason::Storage, format!("the file with {what} is missing"))),
            Some((_, true)) => Err(Fault::new(Reason::SizeLimit, limits.refusal(Limit::PromptSize, what))),
            Some((bytes, false)) => self.refuse_cut(source).map(|()| bytes),
        })
    }

    /// Where `output:` wants a copy.
    pub(super) fn output_path(&self, task: &TaskRun) -> Result<Option<PathBuf>, StepError> {
        let Some(template) = &task.spec.options.output else { return Ok(None) };
        let path = PathBuf::from(self.render_word(template, &task.id)?);
        // Only the chain's author may point outside the chain directory, and not a value put into the path.
        let ups = |path: &Path| path.components().filter(|part| *part == Component::ParentDir).count();
        let made_absolute = path.is_absolute() && !template.starts_with('/') && !template.starts_with("{chain_dir}");
        if made_absolute || ups(&path) > ups(Path::new(template)) {
            return Err(Fault::new(
                Reason::Schema,
                format!("`output` would lead outside its folder, to {}", path.display()),
            )
            .into());
        }
        let home = runtime::variable(&self.environ, "HOME").filter(|_| template.starts_with("~/"));
        let path =
            home.zip(path.strip_prefix("~").ok()).map_or(path.clone(), |(home, rest)| Path::new(home).join(rest));
        let chain_dir = self.run.chain_dir();
        let path = path.strip_prefix(&chain_dir).unwrap_or(&path);
        Ok(Some(match task.spec.options.output_apart {
            true if path.is_relative() && ups(path) == 0 => chain_dir.join(task.id.to_string()).join(path),
            true => apart(&chain_dir.join(path), &task.id),
            false => chain_dir.join(path),
        }))
    }

    /// `preamble` is a system prompt that the runtime has no other way to take.
    pub(super) fn agent_prompt(
        &self,
        launch: &Launch,
        task: &TaskRun,
        call: &AgentCall,
        preamble: Option<&str>,
    ) -> Result<Vec<u8>, StepError> {
        let limits = &self.plan.limits;
        let mut out = Capped {
            bytes: Vec::new(),
            limit: limits.prompt_size,
            refusal: limits.refusal(Limit::PromptSize, "its prompt").to_string(),
        };
        let standing = Standing { follows_up: task.follows_up, has_answered: task.has_answered() };
        let parts = prompt::parts(launch, &call.context, standing);
        preamble.iter().filter(|_| parts.role).try_for_each(|preamble| write!(out, "{preamble}\n\n"))?;
        if parts.task {
            let start = out.bytes.len();
            if let Some(author) = self.engine.author_under(task) {
                self.ask_for_review(author, &mut out)?;
            } else if let Some(choice) = self.engine.choice_before(task) {
                self.ask_for_choice(choice, &mut out)?;
            }
            self.render(&task.spec.input, &task.id, &mut out)?;
            self.add_instructions(task, call, &mut out)?;
            if out.bytes[start..].trim_ascii().is_empty()
                && (preamble.is_none()
                    || self.engine.runtimes().get(&call.runtime).is_some_and(|runtime| runtime.flags))
            {
                return Err(Fault::new(Reason::Spawn, "its prompt is empty; give the step a `task`").into());
            }
            if self.is_ticked_for(task, call) {
                write!(out, "\n\n{DO_NOT_TICK}")?;
            }
            if self.may_give_up(task, call) {
                write!(out, "\n\n{HOW_TO_GIVE_UP}")?;
            }
        }
        if let Some(job) = &launch.feedback {
            out.start_paragraph()?;
            self.add_feedback(task, job, &mut out)?;
        }
        let messages = launch.messages.iter().filter_map(|&number| task.talk.messages.get(number as usize));
        for paragraph in parts.carry_on.then_some(CARRY_ON).into_iter().chain(messages.map(|message| &*message.text)) {
            out.start_paragraph()?;
            out.write_all(paragraph.as_bytes())?;
        }
        Ok(out.bytes)
    }

    /// Whether the agent works on a backlog's task that a landing will tick.
    fn is_ticked_for(&self, task: &TaskRun, call: &AgentCall) -> bool {
        let has_flags = self.engine.runtimes().get(&call.runtime).is_some_and(|runtime| runtime.flags);
        let has_tick = self.plan.work.task.as_ref().is_some_and(|task| task.tick.is_some());
        has_flags && has_tick && call.may_edit() && task.tree().is_some()
    }

    /// Whether the agent has a check, and a shell from which it can say that it gives up.
    fn may_give_up(&self, task: &TaskRun, call: &AgentCall) -> bool {
        let has_flags = self.engine.runtimes().get(&call.runtime).is_some_and(|runtime| runtime.flags);
        has_flags
            && call.may_edit()
            && tools::have_shell(call.tools.as_deref())
            && !task.spec.options.backend.is_remote()
            && self.engine.is_checked(task)
    }

    fn add_instructions(&self, task: &TaskRun, call: &AgentCall, out: &mut Capped) -> Result<(), StepError> {
        let chain_dir = self.run.chain_dir();
        if !call.reads.is_empty() {
            write!(out, "\n\nRead these files first:")?;
        }
        for template in &call.reads {
            let name = self.render_word(template, &task.id)?;
            let in_project = self.engine.directory(task).join(&name);
            let path =
                Some(chain_dir.join(&name)).filter(|path| path.exists() || !in_project.exists()).unwrap_or(in_project);
            write!(out, "\n- {}{}", path.display(), if path.exists() { "" } else { " (it does not exist yet)" })?;
        }
        if call.progress {
            write!(
                out,
                "\n\nAs you work, keep notes of what is done and what is left in {}.",
                chain_dir.join("progress.md").display()
            )?;
        }
        if task.jobs().any(|(job, _)| task.runtime_of(job) != task.spec.runtime()) {
            write!(out, "\n\nAnother agent began this task, and may have left some of its work in the files.")?;
        }
        if call.may_ask {
            write!(out, "\n\n{HOW_TO_ASK}")?;
        }
        if self.engine.choice_before(task).is_some() {
            write!(out, "\n\n{}", review::HOW_TO_CHOOSE)?;
        } else if task.is_reviewer {
            write!(out, "\n\n{}", review::HOW_TO_ANSWER)?;
        }
        if let Some(path) = self.output_path(task)? {
            write!(out, "\n\nYour final answer will be saved to {}.", path.display())?;
        }
        if let Some(schema) = &task.spec.options.output_schema {
            write!(
                out,
                "\n\nYour final answer must be one value in JSON, and nothing else, that is valid under this JSON Schema:\n{schema}"
            )?;
        }
        Ok(())
    }

    fn add_feedback(&self, task: &TaskRun, failed: &JobId, out: &mut Capped) -> io::Result<()> {
        if let Some(reviewer) = self.engine.task(&failed.step).filter(|other| other.is_reviewer) {
            writeln!(
                out,
                "The work is not finished: its reviewer objects. Deal with that, then give your final answer again. It said:\n"
            )?;
            return self.run.write_output(&reviewer.output(), out);
        }
        let verdict = task.jobs().find(|(job, _)| *job == failed).and_then(|(_, verdict)| verdict);
        let ending = verdict.map(|verdict| &verdict.ending);
        let Some(Ending::Failed(fault)) = ending else { return out.write_all(CARRY_ON.as_bytes()) };
        if failed.part == Part::Verify && verdict.is_some_and(|verdict| verdict.exit_code == Some(0)) {
            write!(
                out,
                "The work is not finished: {}. Run the check yourself until it passes and changes nothing, then give your final answer again.",
                fault.error
            )
        } else if failed.part == Part::Verify {
            let command = task.spec.options.verify.as_deref().unwrap_or_default();
            writeln!(
                out,
                "The work is not finished: the check `{command}` failed. Fix the cause, then give your final answer again. It printed:\n"
            )?;
            self.run.write_output(&Source::Complaint(failed), out)
        } else {
            write!(out, "Your answer was rejected: {}\nGive it again, as valid JSON and nothing else.", fault.error)
        }
    }
}
