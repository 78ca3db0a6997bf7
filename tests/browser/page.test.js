// Each job of the page, done in a real browser against real runs, and checked on disk.

import assert from "node:assert/strict";
import { test } from "node:test";
import { kindsSent } from "./proxy.js";
import "./jobs/review.js";
import "./jobs/runs.js";
import "./jobs/start.js";
import "./jobs/work.js";

const FORMS = {
  batches: "cancel land resume",
  previews: "start",
  review: "accept choose comment dismiss land remove send-back",
  runs: "answer apply approve cancel continue dismiss land pause pr recheck reject rerun restore resume send-back steer",
  schedules: "fire pause remove resume",
};

test("the jobs have sent every kind of form", () => {
  const kinds = Object.entries(FORMS).flatMap(([owner, actions]) => actions.split(" ").map((action) => `${owner}/${action}`));
  assert.deepEqual([...kindsSent].sort(), [...kinds, "preview", "start"].sort());
});
