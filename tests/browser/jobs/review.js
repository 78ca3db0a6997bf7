// The review queue.

import assert from "node:assert/strict";
import { PHONE, button, fits, job, shows, unfold } from "../job.js";

const isAt = (page, title) => page.locator("h1", { hasText: title }).waitFor();
const filesOnMain = (world) => world.sh("cohort wait >&2; git ls-tree -r --name-only main | xargs");

/** Presses a key once the page takes it. */
async function press(page, key) {
  await page.waitForLoadState();
  await page.locator(`a[data-key=${key}], form[data-key=${key}] button:enabled`).waitFor({ state: "attached" });
  await page.keyboard.press(key);
}

async function comment(page, line, text) {
  await page.getByRole("link", { name: `Comment on ${line}`, exact: true }).click();
  await page.locator(".file textarea:focus").waitFor();
  await page.keyboard.insertText(text);
  await button(page, "Save the comment").click();
  await page.locator(".comment", { hasText: text }).waitFor();
}

job("one key decides each item of the queue, concerns first, at the width of a phone", async (world, page) => {
  world.write("tests/old.py", "assert True\n");
  world.sh("git add .; git commit -qm tests");
  const [, dropped, skipped] = ["Keep", "Drop", "Skip"].map((label) => world.work(label, `touch ${label}`));
  world.work("Cheat", `rm tests/old.py; echo 'x = 1  # ${"long ".repeat(60)}' > b.py; echo All is well`);
  await page.getByRole("link", { name: "Review 4 that need you" }).click();
  await isAt(page, "Review");
  await fits(page);
  await press(page, "s");
  await isAt(page, "Cheat");
  for (const text of ["1 of 4", "All is well", "passed", "$0.42"]) await shows(page, text);
  assert.deepEqual(await page.locator(".file summary", { hasText: "protected" }).locator("code").allTextContents(), ["tests/old.py"]);
  await page.locator(".line.added .remark", { hasText: "long" }).first().waitFor();
  await fits(page);

  await press(page, "a");
  await isAt(page, "Keep");
  await press(page, "a");
  await page.keyboard.press("a");
  await isAt(page, "Drop");
  await press(page, "d");
  await isAt(page, "Skip");
  await press(page, "s");
  await isAt(page, "Review");
  assert.equal(filesOnMain(world), "Keep a b.py");
  assert.deepEqual([dropped, skipped].map((id) => world.status(id).work.state), ["dismissed", "ready"]);
}, PHONE);

job("comments outlast their tab, go to the agent together, and its last turn can be seen alone", async (world, first, browser) => {
  const id = world.work("Count", "sed -i 's/2/2+/' a; echo kept > b");
  const markup = "<img src=x onerror=alert(1)>";
  await world.visit(`review/${id}`);
  assert.equal((await first.locator(".line.added mark").allTextContents()).join(""), "+");
  await comment(first, "line 3", "Never mind");
  await comment(first, "removed line 2", markup);
  await comment(first, "line 2", "DO echo more > c");
  await first.locator(".comment", { hasText: "Never mind" }).getByRole("button", { name: "Remove" }).click();
  await first.getByText("Never mind").waitFor({ state: "hidden" });
  await first.close();

  const page = await world.browse(browser);
  await world.visit(`review/${id}`);
  await shows(page, markup);
  await shows(page, "Send back with 2 comments");
  await press(page, "b");
  await shows(page, "You sent back");
  const head = world.status(id).work.head;
  world.rested(head);
  const { task } = JSON.parse(world.sh("cat $COHORT_HOME/runs/$1/plan.json", head)).work;
  assert.ok(task.includes(`a:2 (removed)\n> 2\n${markup}\n\na:2\n> 2+\nDO echo`) && !task.includes("Never"), task);

  await page.locator(`#run-${head} a`).click();
  await page.getByRole("link", { name: "Only the last turn" }).click();
  await page.waitForURL(/last-turn/);
  assert.deepEqual([await page.locator(".file summary code").allTextContents(), await page.locator("img").count()], [["c"], 0]);
  await press(page, "a");
  await shows(page, "You accepted");
  assert.equal(filesOnMain(world), "a b c");
});

job("several pieces of work are chosen and land together", async (world, page) => {
  const [, , left] = ["b", "c", "d"].map((name) => world.work(name, `touch ${name}`));
  await world.visit("review");
  await button(page, "Choose all that is verified").click();
  await page.locator(`#run-${left}`).getByLabel("Land on main").uncheck();
  await button(page, "Land the chosen work").click();
  await page.locator("#outcome").getByText("is complete").waitFor();
  assert.equal(filesOnMain(world), "a b c");
  assert.equal(world.rested(await page.locator("#outcome a").textContent()).steps.length, 2);
});

job("attempts are compared side by side, and another is chosen and landed", async (world, page) => {
  const id = world.work("Race", "case $COHORT_STEP in 1.1.*) echo 1 > small;; 1.2.*) seq 9 > large;; esac", "--best-of", "3");
  await world.visit(`review/${id}`);
  await page.getByRole("link", { name: "The 3 attempts" }).click();
  const column = (number) => page.locator(`[id="attempt-1.${number}"]`);
  await column(1).getByText("chosen as the smallest").waitFor();
  await column(3).getByText("dropped out: it changed nothing").waitFor();
  await page.waitForLoadState();
  const [left, right] = [await column(1).boundingBox(), await column(2).boundingBox()];
  assert.ok(left.y === right.y && left.x + left.width <= right.x);
  await button(page, "Choose attempt 2").click();
  await page.locator("#files .file summary", { hasText: "large" }).waitFor();
  await press(page, "a");
  await shows(page, "You accepted");
  assert.equal(filesOnMain(world), "a large");
});

job("the rest of a text is no decision when its form has gone", async (world, page) => {
  const id = world.work("Typed", "touch b");
  await world.visit(`review/${id}`);
  await unfold(page, "Send back");
  await page.locator("textarea:focus").waitFor();
  world.sh("cohort dismiss $1", id);
  await page.locator("textarea:focus").waitFor({ state: "detached" });
  world.sh("cohort dismiss $1 --undo", id);
  await press(page, "a");
  await page.keyboard.press("Escape");
  await press(page, "d");
  await shows(page, "You dismissed");
  assert.equal(filesOnMain(world), "a");
});
