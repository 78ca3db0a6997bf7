//! Copies a script, and adds what makes each failure count.
//!
//! | Written | Run |
//! |---|---|
//! | `a; b` | `a; if cohort_is $?; then :; b; else cohort_is $?; fi` |
//! | a loop | one that ends at the first failure of its body, with that exit code |
//! | `a \| b` | one in which each command writes its exit code to a second pipe, and `b` reads `a` to its end |
//! | `a "$(b)"` | `{ cohort_out=$(b) && a "${cohort_out}"; }` |
//!
//! Nothing that is added exits, so a failure ends only the list that it is in, and `{ a; b; } || c` runs `c`.

use std::collections::BTreeMap;

use super::commands::{self, StatusUse};
use super::syntax::{Command, Kind, Operator, Pipeline, Script, Span, Statement, Word};
use super::{Purpose, Refusal};

/// These are all put on the script's first line, so that the shell's messages have the right line numbers.
const SET_STATUS: &str = r#"cohort_is() { return "$1"; }; "#;
/// Argument: the exit code of a substitution. Its command may well have printed nothing.
const LOST: &str = r#"cohort_lost() { echo "cohort: a command in \$(...) exited with $1; if that is no failure, write \$(COMMAND || true)" >&2; return "$1"; }; "#;
/// Arguments: a command's place in its pipeline, its exit code, and the codes that are harmless.
const REPORT: &str = r#"cohort_report() { cohort_place=$1; cohort_code=$2; shift 2; for cohort_harmless do if [ "$cohort_code" = "$cohort_harmless" ]; then cohort_code=0; fi; done; echo "$cohort_place $cohort_code"; }; "#;
/// Tests that `head` cuts off have no outcome, so what they go on to print is read. A writer that is still going after
/// 256 MiB is cut off after all, and fails.
const DRAIN: &str = r#"cohort_drain() { command -p head -c 268435456 >/dev/null 2>&1; }; "#;
/// Argument: how many commands there are. It returns the exit code of the last that failed, as `pipefail` does.
const COLLECT: &str = r#"cohort_collect() { cohort_left=$1; cohort_last=0; cohort_result=0; while [ "$cohort_left" -gt 0 ]; do IFS=' ' read -r cohort_place cohort_code || return 1; if [ "$cohort_code" = 141 ]; then echo "cohort: command $cohort_place of a pipeline was cut off; if it never ends, write { COMMAND || true; } | ..." >&2; fi; if [ "$cohort_code" != 0 ] && [ "$cohort_place" -gt "$cohort_last" ]; then cohort_last=$cohort_place; cohort_result=$cohort_code; fi; cohort_left=$((cohort_left - 1)); done; return "$cohort_result"; }; "#;

pub fn rewrite(source: &str, script: &Script, purpose: Purpose) -> Result<String, Refusal> {
    if purpose == Purpose::Check {
        refuse_certain_pass(script)?;
    }
    let mut writer = Writer {
        source,
        script,
        out: String::new(),
        copied: 0,
        options: ShellOptions { errexit: None, pipefail: true },
        loops: 0,
        has_pipeline: false,
        owes_separator: false,
        moved: BTreeMap::new(),
    };
    writer.list(&script.list, Place { is_result: true, ..Place::default() })?;
    writer.copy_to(source.len());
    if writer.out == source {
        return Ok(writer.out);
    }
    let mut parts = vec![SET_STATUS];
    if writer.has_pipeline {
        parts.extend([REPORT, DRAIN, COLLECT]);
    }
    if !writer.moved.is_empty() {
        parts.push(LOST);
    }
    Ok(parts.concat() + &writer.out)
}

fn refuse_certain_pass(script: &Script) -> Result<(), Refusal> {
    let (at, problem, advice) = match script.list.last() {
        None => (0, "it has no command, so it would always pass", "write a command, or leave the check out"),
        Some(last) if last.is_background => (
            last.span.end,
            "it ends with `&`, so it would pass whatever that command does",
            "take the `&` away, or write `COMMAND & wait $!`",
        ),
        Some(_) => return Ok(()),
    };
    Err(Refusal { at, problem: problem.into(), advice: advice.into() })
}

struct Writer<'a> {
    source: &'a str,
    script: &'a Script<'a>,
    out: String,
    /// How much of the source is in `out`.
    copied: usize,
    options: ShellOptions,
    /// How many loops have been given variables.
    loops: usize,
    has_pipeline: bool,
    /// Commands have been added after the `&` that ended a list, and nothing in the source ends them.
    owes_separator: bool,
    /// The start and the end of each substitution that runs ahead of its command. A variable stands in its place.
    moved: BTreeMap<usize, usize>,
}

/// What the script's own `set` has said so far.
#[derive(Clone, Copy)]
struct ShellOptions {
    /// After `set +e`, the script looks at its exit codes itself.
    errexit: Option<bool>,
    pipefail: bool,
}

/// What becomes of the exit code of a list or a command.
#[derive(Clone, Copy, Default)]
struct Place {
    /// The shell as it is would go by that code: it ends the script, a function or a substitution, or is tested.
    is_result: bool,
    /// It only chooses what runs next.
    is_condition: bool,
    /// Its output is kept in a variable, and a `grep` that finds nothing has given an answer too.
    is_captured: bool,
}

impl Writer<'_> {
    fn copy_to(&mut self, at: usize) {
        if at > self.copied && std::mem::take(&mut self.owes_separator) {
            self.out += "; ";
        }
        while let Some((&start, &end)) = self.moved.range(self.copied..at).next() {
            self.out += &format!("{}${{cohort_out{start}}}", &self.source[self.copied..start]);
            self.copied = end;
        }
        self.out += &self.source[self.copied..at];
        self.copied = at;
    }

    fn insert(&mut self, at: usize, text: &str) {
        self.copy_to(at);
        self.out += text;
    }

    fn replace(&mut self, span: Span, text: &str) {
        self.insert(span.start, text);
        self.copied = span.end;
    }

    fn stops_at_failure(&self) -> bool {
        self.options.errexit != Some(false)
    }

    fn list(&mut self, list: &[Statement], place: Place) -> Result<(), Refusal> {
        self.list_ending_with(list, place, None)
    }

    /// If the last statement is a jump, its exit code goes into the variable `keeper`.
    fn list_ending_with(&mut self, list: &[Statement], place: Place, keeper: Option<&str>) -> Result<(), Refusal> {
        let mut open = 0;
        for (index, statement) in list.iter().enumerate() {
            let next = list.get(index + 1);
            let status_use = next.map_or(StatusUse::None, |next| commands::status_use(next, self.script, self.source));
            let is_jump = commands::jump(statement).is_some();
            let own = match next {
                None => place,
                Some(_) => Place {
                    is_result: status_use != StatusUse::None,
                    is_condition: status_use == StatusUse::Tested,
                    is_captured: false,
                },
            };
            let keeper = keeper.filter(|_| is_jump && next.is_none());
            if let Some(keeper) = keeper {
                self.insert(statement.span.start, &format!("{keeper}=0; "));
            }
            let follows_kill = list[..index].last().is_some_and(|it| commands::is_kill(&it.first_command().words()));
            match statement.only_command().filter(|it| follows_kill && commands::program(&it.words()) == "wait") {
                // The signal is what was asked for.
                Some(wait) if !own.is_result => self.insert(wait.span.end, " || [ $? -gt 128 ]"),
                Some(_) | None => self.statement(statement, own)?,
            }

            let end = statement.span.end;
            let is_handled = is_jump || status_use != StatusUse::None || place.is_condition || !self.stops_at_failure();
            if next.is_some() && !is_handled && !statement.is_background {
                self.insert(end, "; if cohort_is $?; then :");
                open += 1;
            } else if let Some(keeper) = keeper {
                self.insert(end, &format!("; {keeper}=$?"));
            } else if next.is_none() && statement.is_background {
                self.insert(end, " :");
                self.owes_separator = true;
            } else if next.is_none() && is_jump && !place.is_result {
                self.insert(end, "; :");
            }
        }
        if let Some(last) = list.last() {
            self.insert(last.span.end, &"; else cohort_is $?; fi".repeat(open));
        }
        Ok(())
    }

    fn statement(&mut self, statement: &Statement, place: Place) -> Result<(), Refusal> {
        // `kill $!` must reach the very process that the shell would have started.
        if statement.is_background && commands::mentions_kill(self.source) {
            return Ok(());
        }
        let is_jump = commands::jump(statement).is_some();
        for (index, pipeline) in statement.pipelines.iter().enumerate() {
            let place = match statement.operators.get(index) {
                None => place,
                Some(operator) => Place {
                    is_result: true,
                    is_condition: place.is_condition || *operator == Operator::And && is_jump,
                    is_captured: false,
                },
            };
            self.pipeline(pipeline, place)?;
        }
        Ok(())
    }

    fn pipeline(&mut self, pipeline: &Pipeline, place: Place) -> Result<(), Refusal> {
        if let [only] = &pipeline.commands[..] {
            let negated = Place { is_result: true, is_captured: false, ..place };
            return self.command(only, if pipeline.negation.is_some() { negated } else { place });
        }
        // `if tests | grep -q FAIL` asks for the match, which a failure of the tests must not hide.
        if !self.options.pipefail || place.is_condition && commands::seeks_match(pipeline.last_command()) {
            return Ok(());
        }
        let start = pipeline.commands[0].span.start;
        let [codes, output] = self.free_descriptors(start)?;
        self.has_pipeline = true;
        // `! a | grep -q X` says that `a` does not print X, and not that `a` may fail.
        let negation = pipeline.negation.filter(|_| !place.is_condition);
        if let Some(at) = negation {
            self.replace(at..at + 1, "");
        }
        self.insert(start, "{ { ");
        let count = pipeline.commands.len();
        let mut has_endless_input = false;
        for (number, command) in (1..).zip(&pipeline.commands) {
            let is_last = number == count;
            let is_negated = is_last && negation.is_some();
            let options = self.options;
            let opening = if options.errexit == Some(true) { "{ set +e; ( set -e; " } else { "{ ( " };
            self.insert(command.span.start, &[opening, if is_negated { "! " } else { "" }].concat());
            let is_captured = is_last && pipeline.negation.is_none() && place.is_captured;
            self.command(command, Place { is_result: is_last, is_condition: false, is_captured })?;
            self.options = options;

            let is_endless = commands::is_endless(command, self.source, has_endless_input);
            let harmless = if is_last { String::new() } else { commands::harmless_codes(command, is_endless) };
            let drain = if number > 1 && !has_endless_input { " cohort_drain;" } else { "" };
            let report = format!("cohort_report {number} $?{harmless} >&{codes}");
            self.insert(command.span.end, &format!(" ) {codes}>&- {output}>&-; {report};{drain} }}"));
            has_endless_input = is_endless;
        }
        self.out += &format!("; }} {codes}>&1 >&{output} | cohort_collect {count}; }} {output}>&1");
        Ok(())
    }

    fn free_descriptors(&self, at: usize) -> Result<[char; 2], Refusal> {
        let mut free = ('3'..='9').rev().filter(|number| !self.script.descriptors.contains(number));
        free.next().zip(free.next()).map(<[char; 2]>::from).ok_or_else(|| Refusal {
            at,
            problem: "it uses so many of the descriptors 3 to 9 that its pipelines cannot be checked".into(),
            advice: "leave two of them free".into(),
        })
    }

    /// The shell drops the exit codes of most substitutions, so those are run first.
    fn command(&mut self, command: &Command, place: Place) -> Result<(), Refusal> {
        let unheeded = commands::unheeded_substitutions(command, self.source);
        if unheeded.is_empty() || place.is_condition || !self.stops_at_failure() {
            return self.command_itself(command, place);
        }
        self.insert(command.span.start, "{ ");
        for (index, substitution) in unheeded.iter().enumerate() {
            let Span { start, end } = substitution.span;
            self.out += &format!("{}cohort_out{start}=", if index == 0 { "" } else { " && " });
            self.copied = start;
            self.subshell(&substitution.list, Place { is_result: true, is_condition: false, is_captured: true })?;
            self.copy_to(end);
            self.moved.insert(start, end);
        }
        self.out += " || cohort_lost $? && ";
        self.copied = command.span.start;
        self.command_itself(command, place)?;
        self.insert(command.span.end, "; }");
        Ok(())
    }

    fn command_itself(&mut self, command: &Command, place: Place) -> Result<(), Refusal> {
        let inner = Place { is_condition: false, ..place };
        match &command.kind {
            Kind::Simple { assignments, words, .. } if words.is_empty() => {
                assignments.iter().try_for_each(|assignment| self.assignment(assignment, place))
            }
            Kind::Simple { words, .. } => self.call(command, words, place),
            Kind::Braces(list) => self.list(list, inner),
            Kind::Subshell(list) => self.subshell(list, inner),
            Kind::If(branches) => branches.iter().try_for_each(|(condition, branch)| {
                self.condition(condition)?;
                self.list(branch, inner)
            }),
            Kind::Case { branches, .. } => branches.iter().try_for_each(|branch| self.list(branch, inner)),
            Kind::Loop { condition, body, end, .. } => self.repeated(command.span.start..*end, condition, body, place),
            Kind::Function { name, .. } if commands::is_trap_handler(name, self.script) => Ok(()),
            Kind::Function { body, .. } => {
                let options = self.options;
                self.command(body, Place { is_result: true, ..Place::default() })?;
                self.options = options;
                Ok(())
            }
        }
    }

    fn condition(&mut self, list: &[Statement]) -> Result<(), Refusal> {
        self.list(list, Place { is_result: true, is_condition: true, is_captured: false })
    }

    fn subshell(&mut self, list: &[Statement], place: Place) -> Result<(), Refusal> {
        let options = self.options;
        self.list(list, place)?;
        self.options = options;
        Ok(())
    }

    fn repeated(
        &mut self,
        span: Span,
        condition: &[Statement],
        body: &[Statement],
        place: Place,
    ) -> Result<(), Refusal> {
        let Some(last) = body.last().filter(|_| self.stops_at_failure()) else {
            self.condition(condition)?;
            return self.list(body, Place { is_result: place.is_result, ..Place::default() });
        };
        self.loops += 1;
        let failure = format!("cohort_failure{}", self.loops);
        let jump = format!("cohort_jump{}", self.loops);
        self.insert(span.start, &format!("{{ {failure}=0; {jump}=0; "));
        self.condition(condition)?;
        // A loop that ends with `tests && break` goes on past a failure, and has failed if its last round has.
        let keeps_jump = place.is_result || commands::jump(last) == Some("break");
        self.list_ending_with(body, Place::default(), keeps_jump.then_some(&jump))?;
        if self.stops_at_failure() {
            self.out += &format!("; {failure}=$?; [ \"${failure}\" = 0 ] || break");
        } else {
            self.out += &format!("; {jump}=$?");
        }
        self.insert(span.end, &format!("; cohort_is $(({failure} ? {failure} : {jump})); }}"));
        Ok(())
    }

    /// An assignment has the exit code of its last substitution.
    fn assignment(&mut self, word: &Word, place: Place) -> Result<(), Refusal> {
        let inner = Place { is_result: true, is_captured: !place.is_result, ..place };
        for substitution in &word.substitutions {
            if !self.moved.contains_key(&substitution.span.start) {
                self.subshell(&substitution.list, inner)?;
            }
        }
        Ok(())
    }

    fn call(&mut self, command: &Command, words: &[Word], place: Place) -> Result<(), Refusal> {
        let texts = command.words();
        let has_killed = || {
            self.script.calls.iter().any(|call| call.span.start < command.span.start && commands::is_kill(&call.words))
        };
        match commands::program(&texts) {
            "set" => self.set(words),
            "wait" if texts.len() != 2 && self.stops_at_failure() && !has_killed() => {
                return Err(Refusal {
                    at: command.span.start,
                    problem: "`wait` tells of a failure only if it names one process".into(),
                    advice: "write `A & first=$!; B & second=$!; wait $first; wait $second`".into(),
                });
            }
            _ if place.is_captured && commands::selects_lines(command) => {
                self.insert(command.span.start, "{ ");
                self.insert(command.span.end, " || [ $? = 1 ]; }");
            }
            _ => {}
        }
        Ok(())
    }

    /// Follows `-e` and `pipefail`, and takes the latter out, since dash would stop at it.
    fn set(&mut self, words: &[Word]) {
        let mut rest = words.iter().skip(1);
        while let Some(flags) = rest.next().filter(|word| word.text.starts_with(['-', '+']) && word.text != "--") {
            let is_on = flags.text.starts_with('-');
            let name = if flags.text.ends_with('o') { rest.next() } else { None };
            if flags.text.contains('e') || name.is_some_and(|name| name.text == "errexit") {
                self.options.errexit = Some(is_on);
            }
            if let Some(name) = name.filter(|name| name.text == "pipefail") {
                self.options.pipefail = is_on;
                // Alone, `set` would print every variable. `+v` is as the shell starts.
                let others = flags.text.strip_suffix('o').filter(|others| others.len() > 1).unwrap_or("+v");
                self.replace(flags.span.start..name.span.end, others);
            }
        }
    }
}
