//! Gives each job its one verdict, from how its process ended, what it printed and what it returned.

use nix::sys::signal::Signal;
use runner::attempt::{Exit, Interrupt, Outcome};

use crate::model::fact::{Activity, Ending, Output, Returned, Verdict};
use crate::model::id::Part;
use crate::model::outcome::{Class, Fault, Reason};
use crate::model::task::Task;
use crate::model::text::{self, Secrets};
use crate::model::usage::{Tokens, Usage};
use crate::model::{Millis, units};

/// All that is known of a job that has ended.
pub struct Observed<'a> {
    pub part: Part,
    /// Absent for a notice.
    pub task: Option<&'a Task>,
    /// The worktree's set-up command.
    pub setup: Option<&'a str>,
    pub end: ProcessEnd,
    /// For an agent that prints events.
    pub events: Option<Events>,
    /// What it gave to `cohort return`.
    pub returned: Option<&'a Returned>,
    /// When the run's cancel was filed.
    pub cancelled_at: Option<Millis>,
    pub now: Millis,
}

pub enum ProcessEnd {
    Exited(Box<Exit>),
    /// Its outcome is unknown. This many of its processes were found and ended.
    Lost(u32),
    /// Nothing ran, and nothing would if it were asked again in the same way.
    Unstartable(Fault),
    /// Its outcome is unknown, and it may still be running.
    Vanished(Fault),
}

/// What an agent's events add up to.
#[derive(Default)]
pub struct Events {
    pub activity: Activity,
    pub outcome: Option<Result<String, Fault>>,
    /// The closing event has come.
    pub finished: bool,
    /// Where in stdout that was, unless it still had background commands to wait for.
    pub finished_at: Option<u64>,
    /// Its exit code says nothing against its answer.
    pub is_exit_excused: bool,
    /// Why it was ended unasked: it was stuck, or was waiting out a failure with another model ready to take over.
    pub ended_for: Option<Fault>,
    /// They are all that it printed, even if its log was cut.
    pub is_whole: bool,
    /// The first line that could not be understood, which is to blame if there is no answer.
    pub misreading: Option<Fault>,
    /// The end of its stderr.
    pub stderr: String,
}

fn failed(reason: Reason, error: impl std::fmt::Display) -> Ending {
    Ending::Failed(Fault::new(reason, error))
}

/// The failure that `cohort return --failed` states.
fn reported(returned: &Returned) -> Fault {
    Fault::new(Reason::Exit, format!("it reported a failure: {}", text::whole_words(&returned.text, 1000)))
}

/// The verdict, short of the output's schema, and the answer if that is not simply the job's stdout.
pub fn verdict(observed: Observed, secrets: &Secrets) -> (Verdict, Option<String>) {
    let Observed { part, task, setup, end, events, returned, cancelled_at, now } = observed;
    let mut verdict = Verdict { ended_at: Some(now), ..Verdict::default() };
    let mut exit = None;
    verdict.ending = match end {
        ProcessEnd::Unstartable(fault) => Ending::Failed(fault),
        ProcessEnd::Vanished(fault) => Ending::Held(fault),
        ProcessEnd::Lost(swept) => {
            verdict.swept = swept;
            failed(Reason::Lost, "its keeper was killed, or the machine went down, before the outcome was recorded")
        }
        ProcessEnd::Exited(ended) => {
            copy_facts(&ended, &mut verdict);
            process_ending(
                exit.insert(ended),
                task.filter(|_| !matches!(part, Part::Setup | Part::Rebuild | Part::Attach)),
            )
        }
    };
    let Some(task) = task else { return (verdict, None) };

    let was_terminated = exit.as_ref().is_some_and(|exit| exit.interrupt == Some(Interrupt::Terminated));
    if let (Ending::Failed(fault), true) = (
        &mut verdict.ending,
        was_terminated && (task.check().is_some() || matches!(part, Part::Rebuild | Part::OldTests)),
    ) {
        // A shutdown says nothing of the work that was being checked.
        fault.reason = Reason::Lost;
    }
    let mut answer = None;
    if let Some(returned) = returned.filter(|returned| returned.failed && part != Part::Work) {
        verdict.ending.spoil(reported(returned));
    }
    match part {
        Part::Work => {
            answer = judge_work(task, exit.as_deref(), events, secrets, &mut verdict);
            if let Some(returned) = returned {
                judge_return(task, returned, &mut verdict.ending);
                answer = Some(returned.text.clone());
            }
        }
        Part::Verify => blame(&mut verdict.ending, "verify", task.options.verify.as_deref(), Some(Reason::Verify)),
        Part::OldTests => blame(&mut verdict.ending, "the old tests", task.check_line(), Some(Reason::Verify)),
        Part::Setup => blame(&mut verdict.ending, "the worktree's set-up", setup, None),
        Part::Rebuild => blame(&mut verdict.ending, "the worktree's set-up", setup, Some(Reason::Verify)),
        // Closing the terminal is one way to leave.
        Part::Attach if was_terminated => verdict.ending = Ending::Complete,
        Part::Attach => {
            if let Ending::Failed(fault) = &mut verdict.ending {
                fault.error = format!("its terminal interface: {}", fault.error);
                verdict.notes.push(fault.error.clone());
            }
        }
        Part::Notice => {}
    }
    if let Some(cause) = exit.as_ref().and_then(|exit| exit.unsynced.as_ref()) {
        verdict.ending.spoil(Fault::unsynced(cause));
    }
    // A cancel reaches a run's children too, so a step that waits for them can fail of it before it is stopped.
    let is_cancelled = exit.zip(cancelled_at).is_some_and(|(exit, filed)| filed <= exit.ended_at);
    if is_cancelled && matches!(verdict.ending, Ending::Failed(_)) {
        verdict.ending = Ending::Stopped;
    }
    (verdict, answer)
}

fn copy_facts(exit: &Exit, verdict: &mut Verdict) {
    verdict.started_at = Some(exit.started_at);
    verdict.ended_at = Some(exit.ended_at);
    verdict.swept = exit.swept;
    verdict.ignored_input = exit.ignored_input;
    match exit.outcome {
        Outcome::Code(code) => verdict.exit_code = Some(code),
        Outcome::Signal(number) => verdict.signal = Some(number),
        Outcome::NotStarted(_) | Outcome::Changed(_) | Outcome::Unknown => {}
    }
    for (name, stream) in [("stdout", exit.stdout), ("stderr", exit.stderr)] {
        if stream.cut > 0 {
            verdict.log_cut = true;
            verdict.notes.push(format!("{} were cut from the middle of its {name} log", units::size(stream.cut)));
        }
        if stream.unwritten > 0 {
            verdict.notes.push(format!("the disk had no room for {} of its {name}", units::size(stream.unwritten)));
        }
    }
    if exit.unkillable > 0 {
        verdict.notes.push(format!("{} could not be ended", units::count(exit.unkillable, "process")));
    }
}

/// The ending that the process alone implies. `task` has the clocks that it ran under.
fn process_ending(exit: &Exit, task: Option<&Task>) -> Ending {
    let limit = |set: Option<Millis>| units::duration(set.unwrap_or(exit.ended_at.saturating_sub(exit.started_at)));
    match (exit.interrupt, &exit.outcome) {
        (Some(Interrupt::Stop), _) => Ending::Stopped,
        (Some(Interrupt::Timeout), _) => {
            failed(Reason::Timeout, format!("timed out after {}", limit(task.and_then(|task| task.options.timeout))))
        }
        (Some(Interrupt::Idle), _) => failed(
            Reason::Idle,
            format!("printed nothing for {}", limit(task.and_then(|task| task.options.idle_timeout))),
        ),
        (Some(Interrupt::Terminated), _) => failed(
            Reason::Signal,
            "its keeper was told to end from outside, as in a shutdown or at a cluster's time limit",
        ),
        (None, Outcome::Code(0)) => Ending::Complete,
        (None, Outcome::Code(code)) => failed(Reason::Exit, format!("exited with code {code}")),
        (None, Outcome::Signal(number)) => {
            let name = match Signal::try_from(*number) {
                Ok(Signal::SIGXCPU) => "SIGXCPU, at the limit on processor time (`ulimit -t`)".into(),
                Ok(Signal::SIGXFSZ) => "SIGXFSZ, at the limit on the size of a file (`ulimit -f`)".into(),
                Ok(signal) => signal.to_string(),
                Err(_) => format!("signal {number}"),
            };
            failed(Reason::Signal, format!("was killed by {name}"))
        }
        (None, Outcome::NotStarted(cause)) => failed(Reason::Spawn, cause),
        (None, Outcome::Changed(path)) => Ending::Held(Fault::new(
            Reason::RuntimeChanged,
            format!("on the node, {} is not the file that was pinned", path.display()),
        )),
        (None, Outcome::Unknown) => failed(Reason::Lost, "its process could not be ended"),
    }
}

/// Settles what the output is, and returns an agent's answer if it is complete.
fn judge_work(
    task: &Task,
    exit: Option<&Exit>,
    events: Option<Events>,
    secrets: &Secrets,
    verdict: &mut Verdict,
) -> Option<String> {
    let ran = exit.filter(|exit| !matches!(exit.outcome, Outcome::NotStarted(_) | Outcome::Changed(_)));
    let stdout =
        ran.map(|exit| if exit.stdout.cut + exit.stdout.unwritten > 0 { Output::CutStdout } else { Output::Stdout });
    let mut answer = None;
    if let Some(mut events) = events {
        verdict.agent =
            Some(Activity { current_tool: None, last_output: None, ..std::mem::take(&mut events.activity) });
        answer = ran.and_then(|exit| judge_events(events, exit, secrets, verdict));
    } else if task.agent().is_some() {
        let usage = Usage::new(Tokens::default(), ran.is_none().then_some(0.0));
        verdict.agent = Some(Activity { usage, ..Activity::default() });
        verdict.output = stdout.filter(|_| verdict.ending == Ending::Complete);
    } else {
        verdict.output = stdout;
    }
    if ran.is_some_and(|exit| exit.stdout.unwritten > 0) && verdict.ending != Ending::Stopped && answer.is_none() {
        verdict.ending = failed(Reason::Storage, "the disk was full, so part of its output is lost");
    }
    answer
}

/// Lets an agent's events overrule its exit: pi exits 0 when its provider fails.
fn judge_events(events: Events, exit: &Exit, secrets: &Secrets, verdict: &mut Verdict) -> Option<String> {
    let Events { outcome, finished, finished_at, ended_for, stderr, is_whole, is_exit_excused, misreading, .. } =
        events;
    if exit.stdout.cut > 0 && !is_whole {
        verdict.notes.push("usage that was reported in the cut part of its log is not counted".into());
    }
    let exited_by_itself = exit.interrupt.is_none() && matches!(exit.outcome, Outcome::Code(_));
    // What an agent says as it is being ended is no answer, even if it reads as one.
    let was_at_work = exit.printed_before_interrupt.is_some_and(|printed| finished_at.is_none_or(|at| at > printed));
    let mut answer = None;
    verdict.ending = match (outcome, std::mem::take(&mut verdict.ending)) {
        (outcome, Ending::Complete)
            if outcome.as_ref().is_none_or(|outcome| outcome.as_deref() == Ok(""))
                && let Some(fault) = misreading =>
        {
            Ending::Failed(fault)
        }
        (Some(Err(fault)), _) if fault.reason == Reason::SizeLimit => Ending::Failed(fault),
        // It has used what was left when it started. Whether the cap has room now is decided before its next attempt.
        (Some(Err(fault)), _) if fault.reason == Reason::Budget && exited_by_itself => {
            let has_spent = verdict.agent.as_ref().is_some_and(|agent| agent.usage.tokens.total > 0);
            if has_spent { Ending::Stopped } else { Ending::Held(fault) }
        }
        (Some(Ok(text)), ending)
            if finished && !was_at_work && (ending == Ending::Complete || !exited_by_itself || is_exit_excused) =>
        {
            if !exited_by_itself {
                verdict.notes.push("it gave its final answer but did not exit by itself, so it was ended".into());
            }
            answer = Some(text);
            Ending::Complete
        }
        (Some(Err(fault)), _)
            if finished && (fault.reason == Reason::Provider || exit.interrupt.is_none()) || exited_by_itself =>
        {
            Ending::Failed(fault)
        }
        (_, Ending::Stopped) => ended_for.map_or(Ending::Stopped, Ending::Failed),
        (_, Ending::Complete) => {
            Ending::Failed(Fault::provider(Class::CutOff, "it exited without a final answer: its events were cut off"))
        }
        (_, Ending::Failed(fault)) if fault.reason == Reason::Exit => {
            match stderr.lines().rfind(|line| line.to_lowercase().contains("error")).or(stderr.lines().next_back()) {
                Some(said) => failed(Reason::Exit, format!("{}: {}", fault.error, secrets.gist(said, 300))),
                None => Ending::Failed(fault),
            }
        }
        (_, ending) => ending,
    };
    answer
}

/// A result that was returned never outweighs a failure of the step's own.
fn judge_return(task: &Task, returned: &Returned, ending: &mut Ending) {
    let stands = match ending {
        Ending::Complete => true,
        // An agent that has returned is ended if it stays, and needs nothing more of its provider.
        Ending::Stopped => task.agent().is_some(),
        Ending::Failed(fault) => fault.reason == Reason::Provider,
        Ending::Held(_) => false,
    };
    if returned.failed {
        *ending = Ending::Failed(reported(returned));
    } else if stands {
        *ending = Ending::Complete;
    }
}

/// Says that a failure was that of a step's helper `command`, and gives it `reason` if it ran.
fn blame(ending: &mut Ending, role: &str, command: Option<&str>, reason: Option<Reason>) {
    if let Ending::Failed(fault) = ending {
        fault.error = format!("{role} (`{}`): {}", text::whole_words(command.unwrap_or_default(), 200), fault.error);
        let ran = matches!(fault.reason, Reason::Exit | Reason::Signal | Reason::Timeout | Reason::Idle);
        fault.reason = reason.filter(|_| ran).unwrap_or(fault.reason);
    }
}

#[cfg(test)]
mod tests {
    use runner::attempt::Stream;

    use super::*;
    use crate::model::id::StepId;
    use crate::model::task::{Call, Options};

    fn exit(outcome: Outcome, interrupt: Option<Interrupt>) -> Exit {
        let (stdout, stderr) = Default::default();
        Exit {
            started_at: 10,
            ended_at: 20,
            outcome,
            interrupt,
            printed_before_interrupt: interrupt.and(Some(100)),
            swept: 0,
            unkillable: 0,
            stdout,
            stderr,
            ignored_input: false,
            unsynced: None,
        }
    }

    fn code(code: i32) -> Exit {
        exit(Outcome::Code(code), None)
    }

    fn ended(interrupt: Interrupt) -> Exit {
        exit(Outcome::Signal(15), Some(interrupt))
    }

    /// The ending as one word, after `change` has been made to what was seen.
    fn judge(exit: Exit, is_agent: bool, change: impl FnOnce(&mut Observed)) -> String {
        let call = if is_agent { Call::Agent(Box::default()) } else { Call::Shell("work".into()) };
        let task = Task { call, input: String::new(), options: Options::default() };
        let end = ProcessEnd::Exited(Box::new(exit));
        let mut observed = Observed {
            part: Part::Work,
            task: Some(&task),
            setup: None,
            end,
            events: None,
            returned: None,
            cancelled_at: None,
            now: 30,
        };
        change(&mut observed);
        match verdict(observed, &Secrets::default()).0.ending {
            Ending::Complete => "complete".into(),
            Ending::Stopped => "stopped".into(),
            Ending::Held(_) => "held".into(),
            Ending::Failed(fault) => fault.class.map_or(fault.reason.to_string(), |class| class.to_string()),
        }
    }

    #[test]
    fn a_process_alone() {
        let table = [
            (code(0), "complete", "complete"),
            (code(3), "exit", "verify"),
            (exit(Outcome::Signal(9), None), "signal", "verify"),
            (exit(Outcome::Code(0), Some(Interrupt::Timeout)), "timeout", "verify"),
            (ended(Interrupt::Idle), "idle", "verify"),
            (ended(Interrupt::Stop), "stopped", "stopped"),
            (exit(Outcome::Code(0), Some(Interrupt::Terminated)), "signal", "verify"),
            (exit(Outcome::NotStarted("no".into()), None), "spawn", "spawn"),
            (exit(Outcome::Changed("/pi".into()), None), "held", "held"),
            (exit(Outcome::Unknown, None), "lost", "lost"),
            (Exit { unsynced: Some("EIO".into()), ..code(0) }, "storage", "storage"),
            (Exit { stdout: Stream { unwritten: 1, ..Stream::default() }, ..code(0) }, "storage", "complete"),
        ];
        for (exit, as_work, as_verify) in table {
            assert_eq!(judge(exit.clone(), false, |_| {}), as_work, "{exit:?}");
            assert_eq!(judge(exit.clone(), false, |seen| seen.part = Part::Verify), as_verify, "{exit:?}");
        }
    }

    #[test]
    fn an_agents_events() {
        let limited = || Fault::provider(Class::RateLimit, "429");
        let answered =
            || Events { outcome: Some(Ok("done".into())), finished: true, finished_at: Some(100), ..Events::default() };
        let refused = || Events { outcome: Some(Err(limited())), finished: true, ..Events::default() };
        let table = [
            (code(0), answered(), "complete"),
            (code(1), answered(), "exit"),
            (code(1), Events { is_exit_excused: true, ..answered() }, "complete"),
            (code(0), Events { misreading: Some(Fault::new(Reason::Exit, "")), ..answered() }, "complete"),
            (code(0), Events { misreading: Some(Fault::new(Reason::Exit, "")), ..Events::default() }, "exit"),
            (code(1), Events { outcome: Some(Err(Fault::new(Reason::Budget, ""))), ..answered() }, "held"),
            (ended(Interrupt::Stop), answered(), "complete"),
            (ended(Interrupt::Timeout), answered(), "complete"),
            (ended(Interrupt::Stop), Events { finished_at: Some(101), ..answered() }, "stopped"),
            (ended(Interrupt::Timeout), Events { finished_at: None, ..answered() }, "timeout"),
            (code(0), Events { finished: false, ..answered() }, "cut_off"),
            (code(0), Events::default(), "cut_off"),
            (code(0), refused(), "rate_limit"),
            (ended(Interrupt::Timeout), refused(), "rate_limit"),
            (ended(Interrupt::Timeout), Events::default(), "timeout"),
            (ended(Interrupt::Stop), Events::default(), "stopped"),
            (ended(Interrupt::Stop), Events { ended_for: Some(limited()), ..Events::default() }, "rate_limit"),
        ];
        for (row, (exit, events, expected)) in table.into_iter().enumerate() {
            assert_eq!(judge(exit, true, |seen| seen.events = Some(events)), expected, "row {row}");
        }
    }

    #[test]
    fn what_was_returned() {
        let table = [
            (code(0), false, false, "complete"),
            (code(0), false, true, "exit"),
            (code(7), false, false, "exit"),
            (ended(Interrupt::Timeout), true, false, "timeout"),
            (ended(Interrupt::Stop), false, false, "stopped"),
            (ended(Interrupt::Stop), true, false, "complete"),
            (ended(Interrupt::Stop), true, true, "exit"),
        ];
        for (row, (exit, is_agent, failed, expected)) in table.into_iter().enumerate() {
            let returned = Box::leak(Box::new(Returned { step: StepId::RUN, text: "said".into(), failed }));
            assert_eq!(judge(exit, is_agent, |seen| seen.returned = Some(returned)), expected, "row {row}");
        }
    }

    #[test]
    fn a_cancel_excuses_only_a_later_failure() {
        for (exit, filed, expected) in [(code(4), 20, "stopped"), (code(4), 21, "exit"), (code(0), 15, "complete")] {
            assert_eq!(judge(exit, false, |seen| seen.cancelled_at = Some(filed)), expected);
        }
    }
}
