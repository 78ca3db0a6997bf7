// Writes a picture of every screen into the folder that is named: empty and full, light and dark, wide and narrow.
// The runs are scripted, and the spending of earlier days is made up.

import { World, launch } from "./world.js";

const [folder, browser, world] = [process.argv[2], await launch(), new World()];
const LOOKS = {
  wide: { viewport: { width: 1100, height: 760 } },
  narrow: { viewport: { width: 375, height: 760 }, colorScheme: "dark" },
};

async function shoot(screens) {
  for (const [look, options] of Object.entries(LOOKS)) {
    await world.page?.close();
    const page = await world.browse(browser, options);
    for (const [name, address] of Object.entries(screens)) {
      await world.visit(address);
      await page.screenshot({ path: `${folder}/${name}-${look}.png`, fullPage: true });
    }
  }
}

await world.serve();
await shoot({ "empty-runs": ".", "empty-start": "start", "empty-schedules": "schedules", "empty-usage": "usage", missing: "runs/none" });

const agent = (label, script, more) => ({ agent: "live", model: "small", label, task: `DO ${script}`, ...more });
const work = "tell The rounding happens twice, in cart and in invoice. I will keep the second.; seq 20 > total.py; sed -i s/2/two/ a";
const landable = world.chain([agent("fix", `${work}; echo Done`, { verify: "true" })], "--worktree", "--label", "Round totals once");
const failed = world.chain([{ run: "echo 'FAILED test_coupon: 10.00 != 9.99' >&2; exit 1", label: "tests" }], "--label", "Upgrade the payment library");
const asking = world.chain([{ ask: "Should guests keep their cart after they log in?" }, agent("fix", "true")], "--label", "Merge guest carts");
const reviews = ["security", "tests", "style"].map((what, index) => agent(`review: ${what}`, `sleep ${index + 1}`));
const chain = [agent("scout", "sleep 1", { as: "scout" }), { parallel: reviews }, agent("worker", `${work}; gate never`), { approve: "Ship it?" }];
const running = world.chain(chain, "--worktree", "--label", "Fix the checkout's rounding");
[landable, failed, asking].forEach((id) => world.rested(id));
world.sh(`until cohort logs ${running} | grep -q 'keep the second'; do sleep 0.1; done`);
world.write(".cohort/chains/release.chain.json", JSON.stringify({ description: "Draft the notes", inputs: { since: { description: "the last tag" } }, chain: [{ run: "true" }] }));
world.cohort("schedule", "add", "nightly", "--cron", "30 2 * * *", "--", "--input", "since=v1", "release");
world.rested(world.cohort("schedule", "run", "nightly"));
const days = Array.from({ length: 28 }, (_, day) => [Date.now() - (day + 1) * 864e5, `r${day}`, "1/1", `/src/${day % 3 ? "shop" : "site"}`, "pi", "small", 9e4, 8e3, 4e5, 0, (day * 7) % 11, "priced."]);
for (const line of days) world.write(`../state/ledger/${new Date(line[0]).toISOString().slice(0, 10)}.tsv`, line.join("\t"));

const pages = { running, failed, asking };
await shoot({
  runs: ".",
  ...Object.fromEntries(Object.entries(pages).map(([name, id]) => [name, `runs/${id}`])),
  diff: `runs/${landable}/diff`,
  start: "start?chain=release",
  schedules: "schedules",
  usage: "usage",
});
await world.close();
await browser.close();
