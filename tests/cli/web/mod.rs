//! `cohort serve`, as a program sees it: whom it lets in, and that looking changes nothing. `tests/browser` has the rest.

mod truth;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use crate::branches::{finished, repository};
use crate::options::EVERY_FLAG;
use crate::support::*;
use crate::talk::add_live_agent;

pub struct Server {
    child: Child,
    host: String,
    root: String,
    token: String,
}

impl Server {
    /// `None` if it dies before it has an address.
    pub fn start(world: &World) -> Option<Server> {
        let mut child = world.command(BINARY).args(["serve", "--port", "0"]).stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next().map(Result::unwrap).unwrap_or_default();
        let parts: Vec<&str> = url.split(['/', '=']).collect();
        let [host, root, token] = [2, 3, 5].map(|place| parts.get(place).unwrap_or(&"").to_string());
        Some(Server { child, host, root, token }).filter(|_| !url.is_empty())
    }

    /// `headers` replace the usual ones, and an empty one is left out. Returns the code and the whole response.
    pub fn ask(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
        let (origin, cookie, length) =
            (format!("http://{}", self.host), format!("cohort={}", self.token), body.len().to_string());
        let form = "application/x-www-form-urlencoded";
        let usual = [
            ("Host", &*self.host),
            ("Origin", &origin),
            ("Cookie", &cookie),
            ("Content-Type", form),
            ("Content-Length", &length),
        ];
        let all = usual.iter().filter(|(name, _)| headers.iter().all(|(other, _)| other != name)).chain(headers);
        let lines: String =
            all.filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let (mut stream, mut response) = (TcpStream::connect(&self.host).unwrap(), String::new());
        let request = format!("{method} /{}{path} HTTP/1.1\r\nConnection: close\r\n{lines}\r\n{body}", self.root);
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response)
    }

    pub fn get(&self, path: &str) -> String {
        let (code, response) = self.ask("GET", path, &[], "");
        assert_eq!(code, 200, "{path}: {response}");
        response
    }
}

impl Server {
    /// What a browser would send for the form on `page` that goes to `address`, with the fields of `changes`.
    #[track_caller]
    pub fn filled(&self, page: &str, address: &str, changes: &str) -> String {
        let html = self.get(page);
        let form = html.split_once(&format!("action=\"/{}{address}\"", self.root));
        let form = form.unwrap_or_else(|| panic!("{page} has no form for {address}: {html}")).1;
        let attribute = |tag: &str, name: &str| {
            let value = tag.split_once(&format!(" {name}=\""))?.1.split_once('"')?.0;
            let entities = [("&#60;", "<"), ("&#62;", ">"), ("&#34;", "\""), ("&#39;", "'"), ("&#38;", "&")];
            Some(entities.iter().fold(value.to_owned(), |value, (entity, text)| value.replace(entity, text)))
        };
        let tags = form.split_once("</form>").unwrap().0.split("<input").skip(1);
        let tags = tags.map(|rest| rest.split_once('>').unwrap().0).filter(|tag| !tag.contains("checkbox"));
        let mut fields: BTreeMap<String, String> =
            tags.filter_map(|tag| attribute(tag, "name").zip(attribute(tag, "value"))).collect();
        fields.extend(serde_urlencoded::from_str::<Vec<(String, String)>>(changes).unwrap());
        serde_urlencoded::to_string(fields).unwrap()
    }

    /// Returns the address that it leads to, or the refusal.
    pub fn post(&self, address: &str, form: &str) -> Result<String, String> {
        let (code, response) = self.ask("POST", address, &[], form);
        match response.split_once(&format!("location: /{}", self.root)) {
            Some((_, rest)) if code == 303 => Ok(rest.lines().next().unwrap().into()),
            _ => Err(response),
        }
    }

    /// Fills in a form of `page`, and sends it.
    #[track_caller]
    pub fn submit(&self, page: &str, address: &str, changes: &str) -> Result<String, String> {
        self.post(address, &self.filled(page, address, changes))
    }

    /// The same for a form of a run's page.
    #[track_caller]
    pub fn act(&self, id: &str, action: &str, changes: &str) -> Result<String, String> {
        self.submit(&format!("/runs/{id}"), &format!("/runs/{id}/{action}"), changes)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

#[test]
fn only_the_holder_of_the_token_gets_in_and_only_from_the_page() {
    let world = World::new();
    let (id, server) = (world.chain("[{approve: go}]", ""), Server::start(&world).unwrap());
    world.wait(&id, 3);
    let approve = format!("/runs/{id}/approve");
    for path in ["/", "/page.js", "/usage", "/nothing", "/?token=guess", &approve] {
        for (method, cookie) in [("GET", ""), ("GET", "cohort=guess"), ("POST", "")] {
            assert_eq!(server.ask(method, path, &[("Cookie", cookie)], "").0, 401, "{path}");
        }
    }
    let strangers = [
        ("Host", "site.example"),
        ("Host", "127.0.0.1.example"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", "null"),
        ("Origin", ""),
    ];
    strangers.iter().for_each(|&header| assert_eq!(server.ask("POST", &approve, &[header], "").0, 403, "{header:?}"));
    assert_eq!(server.ask("GET", "/", &[("Host", "site.example"), ("Origin", "")], "").0, 403);
    assert_eq!(server.ask("GET", &approve, &[], "").0, 405);
    assert_eq!(server.ask("POST", &approve, &[("Content-Length", "4194305")], "").0, 413);
    assert_has(server.act(&id, "approve", "form-state=7").unwrap_err(), &["422", "moved on"]);
    assert_has(server.post(&approve, "").unwrap_err(), &["422", "what it was drawn for"]);
    assert_eq!(world.status(&id)["requests"], 0);

    let forwarded = [("Host", "localhost:9"), ("Origin", ""), ("Cookie", "")];
    let cookie = format!("Path=/{}; Max-Age=31536000; HttpOnly; SameSite=Strict", server.root);
    let first = server.ask("GET", &format!("/?token={}", server.token), &forwarded, "").1;
    assert_has(&first, &["200 OK", &cookie, "default-src 'none'; script-src 'self'"]);
    assert_eq!(first.matches(&server.token).count(), 1);
    server.act(&id, "approve", "").unwrap();
    world.wait(&id, 0);

    assert!(server.host.starts_with("127.0.0.1:"));
    assert_eq!(Server::start(&world).unwrap().token, server.token);
    assert_eq!(world.sh("stat -c %a $COHORT_HOME/web-token").ok(), "600");
    world.cohort(&format!("serve --port {}", &server.host[10..])).refused(&["cannot be listened on", "--port"]);
}

#[test]
fn looking_changes_nothing_and_repairs_nothing() {
    let world = repository();
    add_live_agent(&world, "");
    let (done, orphan) = (finished(&world, "touch b", "Task"), world.run("live 'DO gate a'"));
    world.until_reached("a");
    world.kill_everything();
    let server = Server::start(&world).unwrap();
    until("it has settled in", || world.path("state/ledger/imported").exists());
    let files = || world.sh("find $COHORT_HOME .git -type f -printf '%p %s %T@\\n' | sort").ok();
    let before = files();
    let pages =
        [format!("/runs/{done}"), format!("/runs/{done}/diff"), format!("/runs/{orphan}"), format!("/review/{done}")];
    for path in ["/", "/review", "/?q=task", "/usage", "/schedules", "/start"]
        .into_iter()
        .chain(pages.iter().map(String::as_str))
    {
        server.get(path);
    }
    assert_eq!(files(), before);
    world.cohort(&format!("cancel {orphan}")).ok();
}

#[test]
fn a_long_log_and_a_long_run_come_in_pages_that_leave_nothing_out() {
    let world = World::new();
    let id = world.chain("[{run: seq 40000}, {parallel: [{run: 'true', if: 'false', count: 200}]}]", "");
    world.wait(&id, 0);
    let server = Server::start(&world).unwrap();
    let (mut query, mut stretches) = (Some("step=1".to_owned()), Vec::new());
    while let Some(page) = query.map(|query| server.get(&format!("/runs/{id}?{query}"))) {
        let between = |start: &str, end| Some(page.split_once(start)?.1.split_once(end)?.0.to_owned());
        stretches.insert(0, between("<pre id=\"at-text\">", "</pre>").unwrap());
        query = between("id=\"earlier\"><a class=\"link\" href=\"?", "#step").map(|query| query.replace("&#38;", "&"));
    }
    assert!(stretches.len() > 2 && stretches.concat() == world.sh("seq 40000").stdout);
    assert_has(server.get(&format!("/runs/{id}?from=150")), &["151 to 201 of 201", "row-2.200"]);
}

#[test]
fn the_start_form_has_every_option_and_makes_the_same_plan_as_the_command_line() {
    let world = crate::talk::live();
    let first = world.for_every_option();
    let server = Server::start(&world).unwrap();
    let page = server.get("/start?chain=options");
    let backlog = server.get("/start?backlog=on");
    let has_no_field = ["task-file", "dry-run", "wait", "detach-after", "cwd"];
    let only_for_backlog = ["each", "issues", "by", "in-order", "only", "limit", "no-baseline", "input"];
    for flag in world.flags("run").iter().filter(|flag| !has_no_field.contains(&flag.as_str())) {
        let field = format!("name=\"{flag}\"");
        assert_has(&backlog, &[&field]);
        assert_eq!(page.contains(&field), !only_for_backlog.contains(&flag.as_str()), "{flag}");
    }
    assert_has(&page, &["value=\"xhigh\"", "value=\"read-only\"", "value=\"slurm\""]);

    let by_flags = world.run(&format!("options task --after {first} {EVERY_FLAG}"));
    let form = format!(
        "chain=options&text=task&input-area=api&after={first}&label=All&base=HEAD&notify=true&max-cost=2.5\
         &max-tokens=9000&wait-for-quota=2m&worktree-setup=touch+ready&no-sync-work=on&runtime=live&model=small\
         &thinking=low&permissions=edit&timeout=5m&idle-timeout=4m&retries=2&verify=test+-e+ready&pool=one%0D%0Atwo\
         &may-ask=on&backend=local"
    );
    let start = |form: &str| server.submit("/start?chain=options", "/start", form).unwrap();
    assert_eq!(start(&format!("{form}&key=k")), format!("/runs/{by_flags}"));
    let by_form = start(&form);
    let by_form = by_form.trim_start_matches("/runs/");
    assert_ne!(by_form, by_flags);
    assert_eq!(world.options_in_plan(by_form), world.options_in_plan(&by_flags));
    world.cohort(&format!("wait {by_flags} {by_form}")).ok();
}

#[test]
fn a_backlog_starts_once_and_only_as_it_was_previewed() {
    let world = repository();
    world.write(".cohort/chains/make.chain.yaml", "{inputs: {name: x}, chain: [{run: [mktemp, '{inputs.name}XXX']}]}");
    world.write("sub/TODO.md", "- [ ] T1 the <b>first\n");
    world.sh("git add . && git commit -qm plan").ok();
    let server = Server::start(&world).unwrap();
    let preview = |form: &str| server.submit("/start?backlog=on", "/preview", form);
    let start = |page: &str| server.filled(page, &format!("{page}/start"), "");
    assert_has(preview("each=-&target=make").unwrap_err(), &["422", "no file or folder"]);
    let first = preview("dir=sub&each=TODO.md&target=make&land=on&verify=true&input=name%3Dmade").unwrap();
    assert_has(server.get(&first), &["1 task to start", "the &#60;b&#62;first", "lands on main", "\"land\" checked"]);

    world.sh("echo '- [ ] T2 second' >> sub/TODO.md && git commit -qam more").ok();
    let second = server.post(&format!("{first}/start"), &start(&first)).unwrap();
    assert_has(server.get(&second), &["Nothing was started", "2 tasks to start"]);
    assert_eq!(world.cohort("list --json").json(), serde_json::json!([]));
    let [form, in_other_tab] = [(); 2].map(|()| start(&second));
    let batch = server.post(&format!("{second}/start"), &form).unwrap();
    assert_eq!(server.post(&format!("{second}/start"), &form).unwrap(), batch);
    assert_has(server.post(&format!("{second}/start"), &in_other_tab).unwrap_err(), &["422", "has been started"]);
    world.cohort("wait --batch").ok();
    assert_has(server.get(&batch), &["sub/TODO.md: 2 of 2 landed", "T1 the &#60;b&#62;first"]);
    assert_eq!(world.sh("ls sub | grep -c ^made").ok(), "2");
}

#[test]
fn a_hint_names_buttons_and_fields() {
    let world = World::new();
    world.write(
        ".cohort/chains/a.chain.yaml",
        "{inputs: {area: {required: true}}, chain: [{run: [echo, '{inputs.area}']}]}",
    );
    let server = Server::start(&world).unwrap();
    let refusal = |form: &str| server.submit("/start?chain=a", "/start", form).unwrap_err();
    assert_has(refusal(""), &["the field “area”"]);
    assert_has(refusal("timeout=soon"), &["Timeout: "]);
    assert_has(refusal("max-tokens=many"), &["Most tokens: "]);
    assert_has(refusal("input-area=x&base=nothing&no-worktree=on"), &["“A ref or a run to start from”"]);
    assert_has(server.ask("GET", "/runs/nosuchid", &[], "").1, &["the Runs page shows the runs"]);
}
