// Starting chains, backlogs and schedules.

import assert from "node:assert/strict";
import { button, follow, isIn, job, shows, unfold } from "../job.js";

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
  world.write("TODO.md", "- [x] T0 Old\n- [ ] T1 Add `<img src=x onerror=alert(1)>`\n  - DO touch one; gate go\n- [ ] T2 Copy it (after T1)\n  - DO cp one two\n");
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
  world.sh("until ls $COHORT_HOME/trees/*/one; do sleep 0.02; done");
  await unfold(page, "Cancel");
  await button(page, "Yes, cancel").click();
  await shows(page, "2 cancelled");
  world.open("go");
  await unfold(page, "Resume");
  await button(page, "Resume").click();
  await shows(page, "TODO.md: 2 of 2 landed");
  assert.equal(world.sh("git ls-tree --name-only night | xargs"), "TODO.md a one two");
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
  await button(page, "Resume").click();
  await button(page, "Pause").waitFor();
  await unfold(page, "Fire");
  assert.equal(world.rested(await follow(page, "Fire")).schedule, "nightly");
  await world.visit("schedules");
  await unfold(page, "Remove");
  await button(page, "Yes, remove").click();
  await page.getByText("02:30 UTC").waitFor({ state: "hidden" });
  assert.equal(world.cohort("schedule", "list", "--json"), "[]");
});

job("what the Start form shows is what runs, and a double click runs it once", async (world, page) => {
  const chain = JSON.stringify({ inputs: { level: "low" }, chain: [{ run: "cat; pwd", task: "[{inputs.level}] " }] });
  for (const place of [".", "../other"]) world.write(`${place}/.cohort/chains/say.chain.json`, chain);
  await world.visit("start?chain=say");
  await page.getByLabel("level").fill("");
  await page.reload();
  assert.equal(await page.getByLabel("level").inputValue(), "");
  await world.visit(`start?chain=say&dir=${world.home}/other`);
  assert.equal(await page.getByLabel("level").inputValue(), "low");

  await world.visit("start?chain=say");
  await page.getByLabel("Directory", { exact: true }).fill(`${world.home}/other`);
  await button(page, "Start").dblclick({ delay: 60 });
  await isIn(page, "complete");
  const [run, ...others] = JSON.parse(world.cohort("list", "--json"));
  assert.deepEqual([world.cohort("result", run.runId), others], [`[] ${world.home}/other`, []]);
});

job("what a batch has ready is landed", async (world, page) => {
  world.write("../tasks.txt", "DO touch one\nDO touch two\n");
  world.cohort("run", "--each", "../tasks.txt", "--worktree", "--verify", "true", "--wait", "live");
  await page.locator("#batches a").click();
  await unfold(page, "Land");
  world.rested(await follow(page, "Yes, land"));
  assert.equal(world.sh("git ls-tree --name-only main | xargs"), "a one two");
});
