// A private state directory and project, `cohort serve` for them, and a page of the system's Chromium.

import assert from "node:assert/strict";
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { chromium } from "playwright-core";
import { Proxy } from "./proxy.js";

const repository = path.resolve(import.meta.dirname, "../..");
const binary = path.resolve(process.env.COHORT_BINARY ?? `${repository}/target/debug/cohort`);

/** `gate NAME` waits until the test has made that file. */
const GATE = '#!/bin/sh\nwhile [ ! -e "$HOME/$1" ]; do sleep 0.02; done\n';
/** `tell TEXT` is a reply of the stand-in agent in the middle of its turn. */
const TELL = `#!/bin/sh
printf '{"type":"message_end","message":{"role":"assistant","content":"%s","stopReason":"toolUse"}}\\n' "$*" >&3\n`;
/** A job waits for what it can see, so with this it never acts before the page's script has come. */
const HIDE_UNTIL_LOADED = `{
  const sheet = new CSSStyleSheet();
  sheet.replaceSync("body { visibility: hidden; }");
  document.adoptedStyleSheets = [sheet];
  addEventListener("load", () => (document.adoptedStyleSheets = []));
}`;
const SETTINGS = `defaultRuntime = "live"
[runtimes.live]
format = "pi"
flags = true
live = true
price = { input = 3000, output = 6000 }
`;

export function launch() {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium || command -v chromium-browser"]).toString().trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

export class World {
  /** What the browser has complained of, or fetched from elsewhere. */
  faults = [];
  proxy = new Proxy(this.faults);

  constructor() {
    this.home = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "cohort-test-")));
    this.project = `${this.home}/shop`;
    this.env = { HOME: this.home, PATH: `${this.home}/bin:/usr/bin:/bin`, COHORT_HOME: `${this.home}/state`, TZ: "UTC" };
    const programs = { gate: GATE, tell: TELL, live: fs.readFileSync(`${repository}/fixtures/live-pi`) };
    for (const [name, text] of Object.entries(programs)) this.write(`../bin/${name}`, text, 0o755);
    fs.symlinkSync(binary, `${this.home}/bin/cohort`);
    this.write("../.config/cohort/config.toml", SETTINGS);
    this.write("a", "1\n2\n3\n");
    this.sh("git init -qb main; git config user.name Test; git config user.email test@example.com; git add .; git commit -qm first");
  }

  write(name, text, mode) {
    const file = path.resolve(this.project, name);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    fs.writeFileSync(file, text, { mode });
  }

  /** Its stdout, whatever its exit code. */
  sh(script, ...words) {
    const done = spawnSync("sh", ["-c", script, "sh", ...words], { cwd: this.project, env: this.env, encoding: "utf8" });
    assert.notEqual(done.status, 2, done.stderr);
    return done.stdout.trim();
  }

  cohort(...words) {
    return this.sh('cohort "$@"', ...words);
  }

  chain(steps, ...words) {
    this.write("../test.chain.json", JSON.stringify(steps));
    return this.cohort("run", "../test.chain.json", ...words);
  }

  /** The status on disk, once the run is at rest. */
  rested(id) {
    this.cohort("wait", id, "--timeout", "100s");
    return JSON.parse(fs.readFileSync(`${this.env.COHORT_HOME}/runs/${id}/status.json`));
  }

  /** The id of a run in which the agent has done `script` in a worktree, and whose check is `true`. */
  work(label, script, ...words) {
    const id = this.cohort("run", "--worktree", "--verify", "true", "--label", label, ...words, "live", `DO ${script}`);
    this.rested(id);
    return id;
  }

  status(id) {
    return JSON.parse(this.cohort("status", id, "--json"));
  }

  /** All that a form can leave behind, once every run is at rest. */
  traces() {
    return this.sh("cohort wait; cd $COHORT_HOME; ls -d runs/* runs/*/request-*; cat work/*.json schedules/*.json; cd - && git show-ref && git status -s");
  }

  open(gate) {
    this.write(`../${gate}`, "");
  }

  async serve() {
    this.server = spawn(binary, ["serve", "--port", "0"], { cwd: this.project, env: this.env, stdio: ["ignore", "pipe", "inherit"] });
    this.url = await this.proxy.leadTo(new URL(String(await once(this.server.stdout, "data"))));
  }

  async stop() {
    this.server.kill();
    await once(this.server, "exit");
  }

  /** A page that has followed the printed address. */
  async browse(browser, options) {
    this.page = await browser.newPage(options);
    await this.page.addInitScript(HIDE_UNTIL_LOADED);
    this.page.on("pageerror", (error) => this.faults.push(error.message));
    this.page.on("dialog", (dialog) => (this.faults.push(dialog.message()), dialog.dismiss()));
    this.page.on("console", (line) => line.text().includes("Content Security") && this.faults.push(line.text()));
    this.page.on("request", (request) => request.url().startsWith(this.url.origin) || this.faults.push(request.url()));
    await this.page.goto(this.url.href);
    return this.page;
  }

  visit(address) {
    return this.page.goto(new URL(address, this.url).href);
  }

  async close() {
    await this.page.close();
    await this.stop();
    this.proxy.close();
    this.sh('for id in $(ls $COHORT_HOME/active); do cohort cancel $id; done; cohort wait');
    const left = () => spawnSync("pgrep", ["-f", this.home]).status === 0;
    for (const deadline = Date.now() + 30_000; left(); await new Promise((resolve) => setTimeout(resolve, 20))) {
      assert.ok(Date.now() < deadline, "processes were left running");
    }
    fs.rmSync(this.home, { recursive: true });
    assert.deepEqual(this.faults, []);
  }
}
