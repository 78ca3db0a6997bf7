// What the jobs share.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { World, launch } from "./world.js";

let browser;
before(async () => (browser = await launch()));
after(() => browser.close());

export const PHONE = { viewport: { width: 360, height: 700 }, colorScheme: "dark" };

/** A job ends with each of its runs past the forms that it sent, which are then sent again. */
export function job(name, body, options) {
  test(name, async () => {
    const world = new World();
    await world.serve();
    const page = await world.browse(browser, options);
    try {
      await body(world, page, browser);
      const traces = world.traces();
      await world.proxy.sendStaleForms();
      assert.equal(world.traces(), traces);
    } finally {
      await world.close();
    }
  });
}

export const shows = (page, text) => page.getByText(text).filter({ visible: true }).first().waitFor();
export const isIn = (page, state) => page.locator(`h1 .badge.${state}`).waitFor();
export const button = (page, name) => page.getByRole("button", { name, exact: true });
export const unfold = (page, label) => page.locator(".actions summary", { hasText: label }).click();
export const fits = async (page) => assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));

/** Presses a button that leads to a new run, and returns that run's id. */
export async function follow(page, name) {
  const from = page.url();
  await button(page, name).click();
  await page.waitForURL((url) => url.href !== from && url.pathname.includes("/runs/"));
  return new URL(page.url()).pathname.split("/").pop();
}
