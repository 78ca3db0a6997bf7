// Writes a picture of every screen into the folder that is named: empty and full, light and dark, wide and narrow.
// The runs are scripted, and the spending of earlier days is made up.

import { World, launch } from "./world.js";

const [folder, browser, world] = [process.argv[2], await launch(), new World()];
const [wide, narrow] = [1100, 375].map((width) => ({ width, height: 760 }));
const LOOKS = {
  "wide-light": { viewport: wide },
  "wide-dark": { viewport: wide, colorScheme: "dark" },
  "narrow-light": { viewport: narrow },
  "narrow-dark": { viewport: narrow, colorScheme: "dark" },
};
const CART = `from decimal import Decimal


def total(items, coupon=None):
    """The sum of a cart, in cents."""
    amount = sum(round(item.price * item.count, 2) for item in items)
    if coupon:
        amount -= coupon.discount(amount)
    return amount
`;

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
await shoot({ "empty-runs": ".", "empty-queue": "review", "empty-start": "start", "empty-schedules": "schedules", "empty-usage": "usage", missing: "runs/none" });

world.write("shop/cart.py", CART);
world.write("tests/test_cart.py", "def test_coupon():\n    assert total([pen], half) == 0.5\n");
world.write("../bin/pytest", "#!/bin/sh\n", 0o755);
world.sh("git add .; git commit -qm cart");
const mend = "sed -i -e 's/round(item.price . item.count, 2)/item.price * item.count/' -e 's/return amount/return round(amount, 2)/' shop/cart.py";
world.write("../bin/fixer", `#!/bin/sh\n${mend}\necho 'Each line was rounded before the coupon was taken off. Now only the total is rounded.'\n`, 0o755);
world.write("../mend.chain.json", JSON.stringify({ chain: [{ agent: "live", task: "{task}\nDO fixer" }] }));
const item = world.cohort("run", "--worktree", "--verify", "pytest -q", "../mend.chain.json", "An invoice can differ from its cart by a cent. Find out why, and mend it.");
const cheat = world.work("Make the coupon test pass", "rm tests/test_cart.py; echo The tests pass now.");
const attempts = world.work("Speed up the total", `case $COHORT_STEP in 1.1.*) fixer;; 1.2.*) fixer; seq 5 > cache.py;; esac`, "--best-of", "3");
world.rested(item);
world.write("../bin/edit", `#!/bin/sh\nsed -i '/return round/a Use Decimal.quantize here, since round() takes a half to the even cent.' "$1"\n`, 0o755);
world.sh("printf 'c\\nq\\n' | EDITOR=edit cohort review $1", item);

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
  queue: "review",
  item: `review/${item}`,
  cheat: `review/${cheat}`,
  question: `review/${asking}`,
  attempts: `review/${attempts}?view=attempts`,
  diff: `runs/${landable}/diff`,
  start: "start?chain=release",
  schedules: "schedules",
  usage: "usage",
});
await world.close();
await browser.close();
