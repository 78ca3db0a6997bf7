// Taking a run's changes further, from its own pages.

import assert from "node:assert/strict";
import { PHONE, button, fits, follow, job, shows, unfold } from "../job.js";

job("a diff is read file by file and landed, at the width of a phone", async (world, page) => {
  const id = world.cohort("run", "--worktree", "--verify", "true", "live", "DO sed -i s/2/two/ a; seq 3 > b");
  await page.locator("#Ready-to-land").getByRole("link", { name: "verified" }).click();
  await page.getByRole("link", { name: "Changes" }).waitFor();
  await fits(page);
  await page.getByRole("link", { name: "Changes" }).click();
  await page.locator("#file-1 .line.added", { hasText: "+two" }).waitFor();
  assert.deepEqual(await page.locator("#files summary code").allTextContents(), ["a", "b"]);
  await unfold(page, "Land");
  await fits(page);
  await page.getByLabel("Branch").fill("nowhere");
  await button(page, "Yes, land").click();
  await page.getByRole("alert").getByText("there is no branch nowhere").waitFor();
  await page.getByLabel("Branch").fill("main");
  assert.equal(world.rested(await follow(page, "Yes, land")).state, "complete");
  assert.equal(world.sh("git show main:a main:b | xargs"), "1 two 3 1 2 3");
  await world.visit(".");
  await page.locator("#Earlier").getByRole("link", { name: id }).last().waitFor();
  assert.equal(await page.locator("#Ready-to-land").count(), 0);
}, PHONE);

job("a form for changes that have since grown lands nothing", async (world, page) => {
  const id = world.work("Add b", "touch b");
  await world.visit(`runs/${id}/diff`);
  await unfold(page, "Land");
  world.proxy.whileFormTravels = async () => world.cohort("continue", id, "--wait", "DO rm a");
  await button(page, "Yes, land").click();
  await page.getByRole("alert").getByText("moved on").waitFor();
  await shows(page, "Its work has gone on");
  assert.deepEqual([await page.locator("main form").count(), world.sh("git rev-list --count main")], [0, "1"]);
});

job("work is dismissed, restored, checked again and applied", async (world, page) => {
  const id = world.cohort("run", "--worktree", "--verify", "false", "live", "DO echo new > b");
  world.rested(id);
  await world.visit(`runs/${id}`);
  await unfold(page, "Dismiss");
  await button(page, "Dismiss").click();
  await button(page, "Restore").waitFor();
  assert.equal(world.status(id).work.state, "dismissed");
  await button(page, "Restore").click();
  await unfold(page, "Recheck");
  await page.getByRole("form", { name: "Recheck" }).getByLabel("Check, in place").fill("test -s b");
  const again = await follow(page, "Recheck");
  await unfold(page, "Apply");
  await button(page, "Yes, apply").click();
  await page.locator("#work").getByText("applied").waitFor();
  assert.deepEqual([world.status(id).work.head, world.sh("cat b")], [again, "new"]);
});

job("work that conflicts is sent back from its landing's page", async (world, page) => {
  const id = world.work("Change a", "echo mine > a");
  world.sh("echo theirs > a; git commit -qam theirs");
  await world.visit(`runs/${world.cohort("land", id)}`);
  await unfold(page, "Send back");
  // The conflict is gone before the agent, which follows only lines of shell, is asked to mend it.
  world.sh("git revert --no-edit HEAD");
  assert.equal(world.rested(await follow(page, "Yes, send back")).state, "complete");
  assert.equal(world.sh("git show main:a"), "mine");
});

job("work is proposed", async (world, page) => {
  const gh = 'case $2 in list) echo [];; graphql) echo true;; *) cat >> "$HOME/body"; echo "$2" >> "$HOME/asked"; echo https://example.com/pull/1;; esac';
  world.write("../bin/gh", `#!/bin/sh\n${gh}\n`, 0o755);
  world.sh("git init -q --bare ../remote; git remote add origin ../remote; git push -qu origin main");
  const id = world.work("Add b", "touch b");
  await world.visit(`runs/${id}`);
  await unfold(page, "Propose");
  await button(page, "Yes, propose").click();
  await page.locator("#work").getByText("proposed").waitFor();
  assert.deepEqual([world.sh("cat ../asked"), world.sh("git -C ../remote log --branches --not main --name-only --format=")], ["create", "b"]);
});
