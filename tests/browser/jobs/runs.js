// Watching a run, and talking to it.

import assert from "node:assert/strict";
import { setTimeout as delay } from "node:timers/promises";
import { button, follow, isIn, job, shows, unfold } from "../job.js";

job("a transcript streams, and an agent is steered and then continued", async (world, page) => {
  const id = world.cohort("run", "live", "DO tell Looking; gate a; tell Found it; gate b");
  await page.getByRole("link", { name: id }).click();
  await page.locator(".log").getByText("Looking").waitFor();
  const tool = page.locator(".tool").first();
  assert.equal(await tool.getAttribute("open"), null);
  await tool.locator("summary").click();
  await unfold(page, "Steer");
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
  assert.deepEqual([await page.getByLabel("Your answer").inputValue(), await page.getByLabel("This was not sent").inputValue()], ["", "yes"]);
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
  await world.serve();
  await page.locator("#offline").waitFor({ state: "hidden" });
  await page.reload();
  assert.equal(await page.getByLabel("Message").inputValue(), "Half a thought");
  world.open("a");
  await isIn(page, "complete");
  assert.equal(await page.getByLabel("This was not sent").inputValue(), "Half a thought");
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

job("a message for an agent that has finished reaches no other, and a pause shows at once", async (world, page) => {
  const id = world.chain([{ parallel: ["a", "b"].map((name) => ({ agent: "live", task: `DO gate ${name}` })) }, { run: "true" }]);
  await world.visit(`runs/${id}`);
  await unfold(page, "Steer 1.1");
  await page.getByLabel("in step 1.1").fill("DO touch wrong");
  world.proxy.whileFormTravels = async () => {
    world.open("a");
    while (world.status(id).steps[0].status !== "complete") await delay(20);
  };
  await page.getByLabel("in step 1.1").press("Control+Enter");
  await page.getByRole("alert").getByText("moved on").waitFor();
  assert.equal(await page.getByLabel("This was not sent").inputValue(), "DO touch wrong");

  await button(page, "Pause").click();
  await shows(page, "running (pausing)");
  world.open("b");
  assert.deepEqual([world.rested(id).state, world.rested(id).requests, world.sh("echo *")], ["paused", 1, "a"]);
});
