//! Random backlogs, written in each format and in the ways that people save files.

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::Config;
use serde_json::{Value, json};

use super::*;
use crate::backlog::{Drift, Ticked, restore, tick};
use crate::model::backlog::Format;

const FORMATS: [Format; 8] = [
    Format::Checklist,
    Format::Ralph,
    Format::Taskmaster,
    Format::Json,
    Format::Folder,
    Format::BacklogMd,
    Format::Beads,
    Format::GithubIssues,
];
/// Few, and some a typo apart, so that most tasks resemble another.
const WORDS: [&str; 7] = ["parser", "parsers", "cache", "größe", "login", "v2", "表"];
const HEADINGS: usize = 3;

#[derive(Clone, Debug)]
struct Model {
    number: usize,
    has_id: bool,
    heading: usize,
    title: String,
    detail: Option<&'static str>,
    is_done: bool,
    after: Vec<usize>,
}

#[derive(Clone, Debug)]
struct Style {
    format: Format,
    bom: &'static str,
    newline: &'static str,
    bullet: &'static str,
    gap: &'static str,
    is_compact: bool,
    prose: &'static str,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn style(rng: &mut Rng) -> Style {
    Style {
        format: if rng.bool() { Format::Checklist } else { pick(rng, &FORMATS) },
        bom: pick(rng, &["", "\u{feff}"]),
        newline: pick(rng, &["\n", "\r\n"]),
        bullet: pick(rng, &["-", "*", "1.", " +"]),
        gap: pick(rng, &["", "\n", " \n\n"]),
        is_compact: rng.bool(),
        prose: pick(rng, &["Notes.", "```\n- [ ] fenced\n```", "<!--\n- [ ] hidden\n-->"]),
    }
}

/// Titles repeat, but not under one heading unless an id tells them apart.
fn models(rng: &mut Rng, format: Format) -> Vec<Model> {
    let mut models: Vec<Model> = Vec::new();
    for number in 1..rng.usize(2..10) {
        let model = Model {
            number,
            has_id: !matches!(format, Format::Checklist | Format::Json) || rng.u8(..3) == 0,
            heading: if format == Format::Checklist { rng.usize(..HEADINGS) } else { 0 },
            title: format!("Fix {}", (0..rng.usize(1..4)).map(|_| pick(rng, &WORDS)).collect::<Vec<_>>().join(" ")),
            detail: pick(rng, &[None, Some("say \"status\": [ ] {it}")]),
            is_done: rng.u8(..4) == 0,
            after: models.iter().filter(|other| other.has_id && rng.u8(..4) == 0).map(|other| other.number).collect(),
        };
        let is_twin = |other: &Model| other.title == model.title && other.heading == model.heading;
        if !models.iter().any(|other| is_twin(other) && !(other.has_id && model.has_id)) {
            models.push(model);
        }
    }
    models
}

impl Style {
    fn id(&self, number: usize) -> String {
        format!("{}{number}", if self.format == Format::GithubIssues { "#" } else { "T" })
    }

    fn source(&self) -> &'static str {
        match self.format {
            Format::Checklist => "TODO.md",
            Format::Folder => "specs",
            Format::BacklogMd => "backlog/tasks",
            Format::Beads => "issues.jsonl",
            _ => "tasks.json",
        }
    }

    fn file_of(&self, model: &Model) -> String {
        let is_folder = matches!(self.format, Format::Folder | Format::BacklogMd);
        if is_folder { format!("{}/T{}.md", self.source(), model.number) } else { self.source().into() }
    }

    fn awaited(&self, model: &Model) -> Vec<String> {
        model.after.iter().map(|&number| self.id(number)).collect()
    }

    fn item(&self, model: &Model) -> String {
        let mark = if model.is_done { 'x' } else { ' ' };
        let id = if model.has_id { format!("T{} ", model.number) } else { String::new() };
        let after =
            if model.after.is_empty() { String::new() } else { format!(" (after {})", self.awaited(model).join(", ")) };
        let detail = model.detail.map(|detail| format!("    - [ ] {detail}\n")).unwrap_or_default();
        format!("{} [{mark}] {id}{}{after}\n{detail}{}", self.bullet, model.title, self.gap)
    }

    fn record(&self, model: &Model) -> Value {
        let id = model.has_id.then(|| self.id(model.number));
        let word = |open, done| if model.is_done { done } else { open };
        let Model { title, detail, .. } = model;
        let after = self.awaited(model);
        match self.format {
            Format::Ralph => {
                json!({"id": id, "title": title, "description": detail, "passes": model.is_done, "priority": model.number})
            }
            Format::Beads => {
                let edges: Vec<Value> = after.iter().map(|id| json!({"depends_on_id": id, "type": "blocks"})).collect();
                json!({"id": id, "title": title, "design": detail, "status": word("open", "closed"), "issue_type": "task", "dependencies": edges})
            }
            Format::GithubIssues => {
                let body = format!("{}\n\nBlocked by {}", detail.unwrap_or_default(), after.join(", "));
                json!({"number": model.number, "title": title, "body": body, "state": word("OPEN", "CLOSED")})
            }
            _ => {
                json!({"id": id, "title": title, "description": detail, "status": word("pending", "done"), "dependencies": after})
            }
        }
    }

    fn files(&self, models: &[Model]) -> Vec<(String, String)> {
        let records = || models.iter().map(|model| self.record(model));
        let json = |value: Value| if self.is_compact { value.to_string() } else { format!("{}{value:#}\n", self.gap) };
        let one = |text: String| vec![(self.source().to_owned(), text)];
        let section = |heading| {
            let items: String =
                models.iter().filter(|model| model.heading == heading).map(|model| self.item(model)).collect();
            format!("## Part {heading}\n\n{}\n\n{items}\n", self.prose)
        };
        let spec = |model: &Model| {
            let Model { number, title, .. } = model;
            let status = if model.is_done { "Done" } else { "To Do" };
            let front =
                format!("id: T{number}\ntitle: {title}\nstatus: {status}\ndependencies: {:?}", self.awaited(model));
            (self.file_of(model), format!("---\n{front}\n---\n{}{}\n", self.gap, model.detail.unwrap_or_default()))
        };
        let files = match self.format {
            Format::Checklist => one((0..HEADINGS).map(section).collect()),
            Format::Folder | Format::BacklogMd => models.iter().map(spec).collect(),
            Format::Ralph => one(json(json!({"userStories": Value::from_iter(records())}))),
            Format::Taskmaster => one(json(json!({"master": {"tasks": Value::from_iter(records())}}))),
            Format::Beads => one(records().map(|record| format!("{record}\n{}", self.gap)).collect()),
            _ => one(json(Value::from_iter(records()))),
        };
        files
            .into_iter()
            .map(|(name, text)| (name, format!("{}{}", self.bom, text.replace('\n', self.newline))))
            .collect()
    }

    fn read(&self, models: &[Model]) -> Backlog {
        Disk::of(&self.files(models)).backlog(self.source(), None, false).unwrap()
    }

    /// Empty if the file is gone.
    fn text(&self, models: &[Model], of: &Model) -> Vec<u8> {
        self.files(models).into_iter().find(|(name, _)| *name == self.file_of(of)).unwrap_or_default().1.into()
    }

    fn index_in(&self, backlog: &Backlog, model: &Model) -> usize {
        let is_it = |task: &crate::backlog::Task| match self.format {
            _ if model.has_id => task.id == self.id(model.number),
            Format::Checklist => {
                task.title == model.title && task.text.ends_with(&format!("Part {}\".", model.heading))
            }
            _ => task.title == model.title,
        };
        backlog.tasks.iter().position(is_it).unwrap_or_else(|| panic!("{model:?} is not in {:#?}", backlog.tasks))
    }
}

/// What people do to a backlog overnight, besides moving tasks to other headings and rewording them.
fn stir(rng: &mut Rng, models: &[Model], spared: usize) -> Vec<Model> {
    let mut stirred: Vec<Model> = models.iter().filter(|_| rng.u8(..4) > 0).cloned().collect();
    for model in stirred.iter_mut().filter(|model| model.number != spared) {
        model.is_done ^= rng.u8(..3) == 0;
    }
    for number in 100..rng.usize(100..103) {
        stirred.push(Model { number, title: format!("Something else {number}"), ..models[0].clone() });
    }
    rng.shuffle(&mut stirred);
    stirred
}

fn config() -> Config {
    let config = crate::fuzz::config();
    Config { cases: config.cases / 3, ..config }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn what_was_written_is_read(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let style = style(rng);
        let models = models(rng, style.format);
        let backlog = style.read(&models);
        prop_assert_eq!((backlog.format, backlog.tasks.len()), (style.format, models.len()));
        let all_done = style.read(&models.iter().map(|model| Model { is_done: true, ..model.clone() }).collect::<Vec<_>>());
        for (place, model) in models.iter().enumerate() {
            let index = style.index_in(&backlog, model);
            let task = &backlog.tasks[index];
            prop_assert_eq!((&task.title, task.state == State::Done), (&model.title, model.is_done));
            prop_assert!(task.text.contains(model.detail.unwrap_or_default()));
            let ticked = &all_done.tasks[style.index_in(&all_done, model)];
            prop_assert_eq!((&task.id, &task.text), (&ticked.id, &ticked.text));
            let open_before = models[..place].iter().rfind(|other| !other.is_done);
            let wanted = match style.format {
                _ if model.is_done => Vec::new(),
                Format::Ralph => open_before.iter().map(|other| style.id(other.number)).collect(),
                _ => style.awaited(model),
            };
            let mut after = task.after.clone();
            after.sort();
            prop_assert_eq!(after, wanted);
            prop_assert!(task.after.iter().all(|id| ids(&backlog)[..index].contains(&id.as_str())));
        }
    }

    #[test]
    fn a_tick_changes_its_own_mark_or_nothing(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let style = style(rng);
        let models = models(rng, style.format);
        let backlog = style.read(&models);
        let is_ticked = !matches!(style.format, Format::Beads | Format::GithubIssues);
        for model in models.iter().filter(|model| is_ticked && !model.is_done) {
            let stored = serde_json::to_string(locator(&backlog, style.index_in(&backlog, model))).unwrap();
            let locator: Locator = serde_json::from_str(&stored).unwrap();
            let mut later = stir(rng, &models, model.number);
            let Some(place) = later.iter().position(|other| other.number == model.number) else {
                prop_assert_eq!(tick(&style.text(&later, model), &locator).unwrap(), Ticked::Gone);
                continue;
            };
            let has_twin = models.iter().any(|other| other.title == model.title && other.number != model.number);
            let drift = pick(rng, &[Drift::Same, Drift::Moved, Drift::Corrected, Drift::Reworded]);
            match drift {
                Drift::Same => {}
                Drift::Moved if style.format != Format::Checklist || has_twin => continue,
                Drift::Moved => later[place].heading = (model.heading + 1) % HEADINGS,
                Drift::Corrected => later[place].title = model.title.replace("Fix", "FIX") + ".",
                Drift::Reworded => later[place].title.push_str(" quickly"),
            }
            let ticked = tick(&style.text(&later, model), &locator).unwrap();
            // Among tasks that resemble it, a reworded one may not be told for certain.
            if drift == Drift::Reworded && !model.has_id && ticked == Ticked::Gone {
                continue;
            }
            later[place].is_done = true;
            let bytes = style.text(&later, model);
            prop_assert_eq!(tick(&bytes, &locator).unwrap(), Ticked::AlreadyDone { drift });
            prop_assert_eq!(ticked, Ticked::Edited { bytes, drift });
        }
    }

    #[test]
    fn an_agents_edits_to_tasks_are_undone_and_its_prose_is_kept(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let style = Style { format: Format::Checklist, ..style(rng) };
        let models = models(rng, style.format);
        let mut edited = stir(rng, &models, 0);
        for model in edited.iter_mut().filter(|_| rng.u8(..3) == 0) {
            model.heading = model.number % HEADINGS;
            model.title.push_str(if model.is_done { " (done)" } else { "" });
        }
        let new_prose = Style { prose: pick(rng, &[style.prose, "Better notes.\n\nAnd more."]), ..style.clone() };
        let after = new_prose.text(&edited, &models[0]);
        let restored = restore(&style.text(&models, &models[0]), &after, style.format).unwrap_or(after);
        let lines = |bytes: Vec<u8>| {
            let text = String::from_utf8(bytes).unwrap();
            text.split_inclusive('\n').filter(|line| !line.trim().is_empty()).collect::<String>()
        };
        prop_assert_eq!(lines(restored), lines(new_prose.text(&models, &models[0])));
    }

    #[test]
    fn nothing_panics_on_a_damaged_file(seed: u64) {
        const JUNK: [&[u8]; 24] = [
            b"\n", b"\r", b"\t", b"> ", b"- ", b"\n- [ ]", b"[]", b"[x] ", b"(after ", b")", b"```", b"\n---\n", b"# ", b"\"",
            b"{", b"],", b":", b"'", b"\xff", b"\xc2\xa0", b"\xef\xbb\xbf", b"\nstatus:", b"    ", b"\n===\n",
        ];
        let rng = &mut Rng::with_seed(seed);
        let style = style(rng);
        let mut models = models(rng, style.format);
        models[0].is_done = false;
        let backlog = style.read(&models);
        let before = style.text(&models, &models[0]);
        let mut after = before.clone();
        for _ in 0..rng.usize(1..12) {
            let start = rng.usize(..=after.len());
            let end = after.len().min(start + pick(rng, &[0, 0, 1, 9]));
            after.splice(start..end, pick(rng, &JUNK).iter().copied());
            let disk = Disk::of(&[(style.file_of(&models[0]), &after)]);
            if let Err(error) = disk.backlog(style.source(), pick(rng, &[None, Some(Split::Section)]), rng.bool()) {
                prop_assert!(error.hint.is_some(), "{error}");
            }
            if let Some(Tick::Edit { locator, .. }) = &backlog.tasks[style.index_in(&backlog, &models[0])].tick
                && let Ok(Ticked::Edited { bytes, .. }) = tick(&after, locator)
            {
                let is_open = matches!(tick(&bytes, locator), Ok(Ticked::Edited { .. }));
                prop_assert!(!is_open, "{:?}", String::from_utf8_lossy(&bytes));
            }
            restore(&before, &after, style.format);
            restore(&after, &before, style.format);
        }
    }
}
