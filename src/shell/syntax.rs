//! A parsed script, as far as its exit codes depend on it. Spans are bytes of its source.

use std::collections::BTreeSet;
use std::ops::Range;

pub type Span = Range<usize>;
pub type List<'a> = Vec<Statement<'a>>;

pub struct Script<'a> {
    pub list: List<'a>,
    /// Every simple command, however deep.
    pub calls: Vec<Call<'a>>,
    /// The descriptors that its redirections name.
    pub descriptors: BTreeSet<char>,
}

pub struct Call<'a> {
    pub span: Span,
    /// Without its assignments.
    pub words: Vec<&'a str>,
    pub writes_file: bool,
}

/// Pipelines that are joined by `&&` and `||`.
pub struct Statement<'a> {
    /// With its `&`, and without its `;`.
    pub span: Span,
    /// At least one.
    pub pipelines: Vec<Pipeline<'a>>,
    /// One fewer than the pipelines.
    pub operators: Vec<Operator>,
    pub is_background: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    And,
    Or,
}

pub struct Pipeline<'a> {
    /// Where its `!` is.
    pub negation: Option<usize>,
    /// At least one.
    pub commands: Vec<Command<'a>>,
}

pub struct Command<'a> {
    /// With its redirections.
    pub span: Span,
    pub kind: Kind<'a>,
}

pub enum Kind<'a> {
    Simple {
        assignments: Vec<Word<'a>>,
        words: Vec<Word<'a>>,
        writes_file: bool,
    },
    Braces(List<'a>),
    Subshell(List<'a>),
    /// Each condition with its branch. That of an `else` is empty.
    If(Vec<(List<'a>, List<'a>)>),
    Case {
        subject: Word<'a>,
        branches: Vec<List<'a>>,
    },
    /// A `for` has items, and no condition. `end` is where its `done` ends.
    Loop {
        items: Vec<Word<'a>>,
        condition: List<'a>,
        body: List<'a>,
        end: usize,
    },
    Function {
        name: &'a str,
        body: Box<Command<'a>>,
    },
}

#[derive(Default)]
pub struct Word<'a> {
    pub span: Span,
    /// As it is written, with its quotes.
    pub text: &'a str,
    pub substitutions: Vec<Substitution<'a>>,
    /// It has `$?`.
    pub reads_status: bool,
}

/// A `$(…)`, or the same in backquotes.
pub struct Substitution<'a> {
    /// With its brackets.
    pub span: Span,
    pub list: List<'a>,
    /// It is within a `${…}`, which may not run it.
    pub is_optional: bool,
}

impl<'a> Command<'a> {
    /// The program and the arguments of a simple command.
    pub fn words(&self) -> Vec<&'a str> {
        match &self.kind {
            Kind::Simple { words, .. } => words.iter().map(|word| word.text).collect(),
            _ => Vec::new(),
        }
    }

    /// The command that a group in braces ends with, and otherwise this one.
    pub fn last(&self) -> &Command<'a> {
        match &self.kind {
            Kind::Braces(list) => list.last().map_or(self, |last| last.last_command().last()),
            _ => self,
        }
    }
}

impl<'a> Pipeline<'a> {
    pub fn last_command(&self) -> &Command<'a> {
        &self.commands[self.commands.len() - 1]
    }
}

impl<'a> Statement<'a> {
    pub fn first_command(&self) -> &Command<'a> {
        &self.pipelines[0].commands[0]
    }

    pub fn last_command(&self) -> &Command<'a> {
        self.pipelines[self.pipelines.len() - 1].last_command()
    }

    /// Its command, if it is nothing more.
    pub fn only_command(&self) -> Option<&Command<'a>> {
        match &self.pipelines[..] {
            [Pipeline { negation: None, commands }] if commands.len() == 1 && !self.is_background => commands.first(),
            _ => None,
        }
    }
}
