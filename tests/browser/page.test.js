// Each job of the page, done in a real browser against real runs, and checked on disk.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { World, launch } from "./world.js";

let browser;
before(async () => (browser = await launch()));
after(() => browser.close());

function job(name, body, options) {
  test(name, async () => {
    const world = new World();
    await world.serve();
    const page = await world.browse(browser, options);
    try {
      await body(world, page);
    } finally {
      await world.close();
    }
  });
}

const shows = (page, text) => page.getByText(text).filter({ visible: true }).first().waitFor();
const isIn = (page, state) => page.locator(`h1 .badge.${state}`).waitFor();
const button = (page, name) => page.getByRole("button", { name, exact: true });
const unfold = (page, label) => page.locator(".actions summary", { hasText: label }).click();

/** Presses a button that leads to a new run, and returns that run's id. */
async function follow(page, name) {
  const from = page.url();
  await button(page, name).click();
  await page.waitForURL((url) => url.href !== from && url.pathname.includes("/runs/"));
  return new URL(page.url()).pathname.split("/").pop();
}

job("a saved chain is started with its inputs, and an error leaves them as typed", async (world, page) => {
  await shows(page, "There is no run yet");
  assert.ok(!page.url().includes("token"));
  const inputs = { area: { required: true, description: "where" }, level: "low" };
  world.write(".cohort/chains/greet.chain.json", JSON.stringify({ inputs, chain: [{ run: "cat", task: "{task} {inputs.area} {inputs.level}" }] }));
  await page.getByRole("link", { name: "Start", exact: true }).click();
  await page.getByRole("link", { name: "greet" }).click();
  await page.getByLabel("Task", { exact: true }).fill("two\nlines");
  await page.getByLabel("area: where").fill("$(the) <api>");
  await page.getByLabel("Cap in").fill("lots");
  await button(page, "Start").click();
  await page.getByRole("alert").getByText("US dollars").waitFor();
  await page.reload();
  await page.getByLabel("Cap in").fill("");
  const id = await follow(page, "Start");
  world.rested(id);
  assert.equal(world.cohort("result", id), "two\nlines $(the) <api> low");
});

job("a backlog is previewed, started, cancelled and resumed until it has landed", async (world, page) => {
  world.write("TODO.md", "- [x] T0 Old\n- [ ] T1 Add `<img src=x onerror=alert(1)>`\n  - DO gate go; touch one\n- [ ] T2 Copy it (after T1)\n  - DO cp one two\n");
  world.sh("git add TODO.md; git commit -qm plan");
  await page.getByRole("link", { name: "Start", exact: true }).click();
  await page.getByRole("link", { name: "A backlog" }).click();
  await page.getByLabel("File or folder").fill("TODO.md");
  await page.getByLabel("Land the work").check();
  await page.getByLabel("Branch to land on").fill("night");
  await button(page, "Preview").click();
  await page.getByRole("alert").getByText("no check").waitFor();
  await page.getByLabel("Command that checks").fill("true");
  await button(page, "Preview").click();
  await shows(page, "2 open, 1 done, 1 waiting; 2 tasks to start");
  await shows(page, "<img src=x");
  assert.ok(await page.getByLabel("Land the work").isChecked());
  assert.equal(world.cohort("list", "--json"), "[]");

  await button(page, "Start").click();
  await shows(page, "TODO.md: 0 of 2 landed, 1 working, 1 waiting");
  await unfold(page, "Cancel");
  await button(page, "Yes, cancel").click();
  await shows(page, "2 cancelled");
  world.open("go");
  await unfold(page, "Resume");
  await button(page, "Resume").click();
  await shows(page, "TODO.md: 2 of 2 landed");
  assert.equal(world.sh("git ls-tree --name-only night | xargs"), "TODO.md a one two");
});

job("a transcript streams, and an agent is steered and then continued", async (world, page) => {
  const id = world.cohort("run", "live", "DO tell Looking; gate a; tell Found it; gate b");
  await page.getByRole("link", { name: id }).click();
  await page.locator(".log").getByText("Looking").waitFor();
  const tool = page.locator(".tool").first();
  assert.equal(await tool.getAttribute("open"), null);
  await tool.locator("summary").click();
  await unfold(page, "Steer");
  await page.keyboard.press("Tab");
  await page.keyboard.type("DO touch ");
  world.open("a");
  await page.locator(".log").getByText("Found it").waitFor();
  await page.keyboard.type("steered");
  assert.equal(await tool.getAttribute("open"), "");
  await page.keyboard.press("Control+Enter");
  await page.locator("td", { hasText: "DO touch steered" }).waitFor();
  world.open("b");
  await isIn(page, "complete");
  assert.deepEqual(world.rested(id).steps[0].messages, [{ text: "DO touch steered", state: "delivered" }]);

  await unfold(page, "Continue");
  await page.getByLabel("Message to the agent").fill("DO touch continued");
  assert.equal(world.rested(await follow(page, "Continue")).continues, id);
  assert.equal(world.sh("echo *"), "a continued steered");
});

job("a person answers, rejects and approves, and the graph follows", async (world, page) => {
  const work = { agent: "live", task: "DO echo draft", as: "work" };
  const id = world.chain([{ ask: "Which colour?", as: "colour" }, work, { approve: "Ship it?", onReject: "work" }, { run: "cat", task: "{outputs.colour}" }]);
  await page.locator("#Waiting-for-you").getByRole("link", { name: "Which colour?" }).click();
  await page.getByLabel("Your answer").fill("blue");
  await button(page, "Answer").click();
  await unfold(page, "Reject");
  await page.locator(".graph a.complete", { hasText: "live" }).waitFor();
  await page.getByLabel("Reason").fill("DO touch reworked");
  await button(page, "Yes, reject").click();
  await page.locator(".graph a.complete", { hasText: "live" }).nth(1).waitFor();
  await button(page, "Approve").click();
  await isIn(page, "complete");
  assert.deepEqual([world.cohort("result", id), world.sh("echo *")], ["blue", "a reworked"]);
});

job("what is meant for one question or gate does not reach the next", async (world, page) => {
  const id = world.chain([{ run: "cohort ask First?; cohort ask Second?" }, { approve: "Test?" }, { approve: "Ship?" }]);
  await world.visit(`runs/${id}`);
  await page.getByLabel("Your answer").fill("yes");
  world.cohort("answer", id, "no");
  await page.locator(".prompt", { hasText: "Second?" }).waitFor();
  assert.deepEqual([await page.getByLabel("Your answer").inputValue(), await page.getByLabel("The run moved on").inputValue()], ["", "yes"]);
  world.cohort("answer", id, "no");
  await button(page, "Approve").click();
  // This looks at the button in the frame in which it appears.
  const isHeld = await page.waitForFunction(() => {
    const form = document.querySelector("form[aria-label=Approve]");
    return form?.textContent.includes("Ship?") && String(form.querySelector("button").disabled);
  });
  assert.equal(await isHeld.jsonValue(), "true");
});

job("a run is cancelled only after a yes, and is resumed and run again", async (world, page) => {
  const id = world.chain([{ run: "echo >> once" }, { run: "gate a" }]);
  await world.visit(`runs/${id}`);
  await page.locator(".graph a.running", { hasText: "gate" }).waitFor();
  await unfold(page, "Cancel");
  await page.keyboard.press("Escape");
  assert.equal(JSON.parse(world.cohort("status", id, "--json")).requests, 0);
  await unfold(page, "Cancel");
  await button(page, "Yes, cancel").click();
  await isIn(page, "cancelled");
  assert.equal(world.rested(id).state, "cancelled");
  world.open("a");
  await unfold(page, "Resume");
  await button(page, "Resume").click();
  await isIn(page, "complete");
  await unfold(page, "Rerun");
  await page.getByLabel("A step to run again").fill("2");
  const again = world.rested(await follow(page, "Yes, rerun"));
  assert.deepEqual([again.rerunOf, again.steps[0].reusedFrom, world.sh("wc -l < once")], [id, id, "1"]);
});

job("a diff is read file by file and landed, at the width of a phone", async (world, page) => {
  const id = world.cohort("run", "--worktree", "--verify", "true", "live", "DO sed -i s/2/two/ a; seq 3 > b");
  await page.locator("#Ready-to-land").getByRole("link", { name: "verified" }).click();
  const fits = async () => assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  await page.getByRole("link", { name: "Changes" }).waitFor();
  await fits();
  await page.getByRole("link", { name: "Changes" }).click();
  await page.locator("#file-1 .diff .added", { hasText: "+two" }).waitFor();
  assert.deepEqual(await page.locator("#files summary code").allTextContents(), ["a", "b"]);
  await unfold(page, "Land");
  await fits();
  await page.getByLabel("Branch").fill("nowhere");
  await button(page, "Yes, land").click();
  await page.getByRole("alert").getByText("there is no branch nowhere").waitFor();
  await page.getByLabel("Branch").fill("");
  assert.equal(world.rested(await follow(page, "Yes, land")).state, "complete");
  assert.equal(world.sh("git show main:a main:b | xargs"), "1 two 3 1 2 3");
  await world.visit(".");
  await page.locator("#Earlier").getByRole("link", { name: id }).last().waitFor();
  assert.equal(await page.locator("#Ready-to-land").count(), 0);
}, { viewport: { width: 360, height: 700 }, colorScheme: "dark" });

job("runs are searched by keyboard, at an address that can be kept", async (world, page) => {
  const ids = [["Fix the cart", "false"], ["Fix the menu", "true"], ["Docs", "false"]].map(([label, command]) => world.cohort("run", "--label", label, "--", command));
  ids.forEach((id) => world.rested(id));
  await page.keyboard.press("/");
  await page.keyboard.type("FIX");
  await page.getByLabel("State").selectOption("failed");
  await page.getByLabel("Search").press("Enter");
  await page.waitForURL(/q=FIX/);
  await page.goto(page.url());
  assert.deepEqual(await page.locator(".runs .title").allTextContents(), ["Fix the cart"]);
});

job("typed text outlasts a restart of the server, a reload, and its form", async (world, page) => {
  const id = world.cohort("run", "live", "DO gate a");
  await world.visit(`runs/${id}`);
  await unfold(page, "Steer");
  await page.getByLabel("Message").fill("Half a thought");
  await world.stop();
  await shows(page, "The server is not answering");
  await button(page, "Steer").click();
  await shows(page, "The server did not answer");
  await world.serve(world.url.port);
  await page.locator("#offline").waitFor({ state: "hidden" });
  await page.reload();
  assert.equal(await page.getByLabel("Message").inputValue(), "Half a thought");
  world.open("a");
  await isIn(page, "complete");
  assert.equal(await page.getByLabel("The run moved on").inputValue(), "Half a thought");
  await button(page, "Discard").click();
  assert.equal(await page.locator("#unsent *").count(), 0);
});

job("labels, answers, file names and errors stay text", async (world, page) => {
  const markup = "<img src=x onerror=alert(1)>";
  const steps = [{ agent: "live", label: markup, task: `DO echo '${markup}' | tee '${markup}'` }, { ask: `</textarea>${markup}` }];
  const id = world.chain(steps, "--worktree", "--label", markup);
  world.rested(id);
  for (const address of [".", `runs/${id}?step=1`, `runs/${id}/diff`, `runs/${encodeURIComponent(markup)}`, `start?dir=${encodeURIComponent(`">${markup}`)}`]) {
    await world.visit(address);
    await shows(page, markup);
    assert.equal(await page.locator("img").count(), 0);
  }
});

job("usage has its chart, and a schedule is paused and fired", async (world, page) => {
  await world.visit("usage");
  await shows(page, "No agent has run");
  world.rested(world.cohort("run", "--model", "small", "live", "task"));
  await page.locator(".chart rect", { hasText: "$0.42" }).waitFor();
  await page.getByRole("link", { name: "model" }).click();
  await page.getByRole("row", { name: "small 1 100 20 0 $0.42" }).waitFor();

  await world.visit("schedules");
  world.cohort("schedule", "add", "nightly", "--cron", "30 2 * * *", "--", "--", "touch", "fired");
  await shows(page, "02:30 UTC");
  await button(page, "Pause").click();
  await button(page, "Resume").waitFor();
  assert.equal(JSON.parse(world.cohort("schedule", "list", "--json"))[0].paused, true);
  await unfold(page, "Fire");
  assert.equal(world.rested(await follow(page, "Fire")).schedule, "nightly");
});
