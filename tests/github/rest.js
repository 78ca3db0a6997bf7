// Answers a REST call only if GitHub's OpenAPI description has its path, its method and its body.

import { readFileSync } from "node:fs";

import Ajv from "ajv";

import { VIEWER, checked } from "./site.js";

const published = new URL("node_modules/@octokit/openapi/generated/api.github.com.json", import.meta.url);
const { paths } = JSON.parse(readFileSync(published, "utf8"));
const routes = Object.entries(paths).map(([path, methods]) => {
  return { methods, pattern: new RegExp(`^${path.replaceAll(/\{[^}]+\}/g, "([^/]+)")}$`) };
});
const ajv = new Ajv({ strict: false });

function refusal(status, message) {
  return { status, body: { message } };
}

/** By the ids of the description's operations. Each gets the last parameter of its path. */
const operations = {
  "pulls/update": (site, number, { body, base }) => {
    const pull = site.pulls.find((it) => it.number === Number(number));
    if (!pull) {
      return refusal(404, "Not Found");
    } else if (base !== undefined && (pull.state !== "OPEN" || !site.main.branches.has(base))) {
      return refusal(422, "Validation Failed");
    }
    site.change(pull, { body: checked(body ?? pull.body), baseRefName: base ?? pull.baseRefName });
    return { body: { number: pull.number } };
  },
  "repos/get-collaborator-permission-level": (site, login) => {
    if (!site.canPush(VIEWER)) {
      return refusal(403, "Must have push access to view collaborator permission.");
    }
    return { body: { permission: site.permissions[login] ?? "none" } };
  },
  "actions/download-job-logs-for-workflow-run": (site, id) => {
    if (site.jobs.find((job) => job.id === Number(id))?.log === undefined) {
      return refusal(410, "Gone");
    }
    return { status: 302, headers: { location: `http://logs.github.localhost/${id}` }, body: "" };
  },
};

export function answerRest(site, { method, url, body }) {
  const route = routes.find((it) => it.pattern.test(url.pathname) && it.methods[method.toLowerCase()]);
  const operation = route?.methods[method.toLowerCase()];
  const [, owner, name, ...rest] = route?.pattern.exec(url.pathname) ?? [];
  if (!operations[operation?.operationId] || site.repositories.get(`${owner}/${name}`) !== site.main) {
    return refusal(404, "Not Found");
  }
  const schema = operation.requestBody?.content["application/json"].schema;
  if (schema && (!ajv.validate(schema, body) || Object.keys(body).some((key) => !schema.properties[key]))) {
    return refusal(422, `Invalid request: ${ajv.errorsText()}`);
  }
  return operations[operation.operationId](site, rest.at(-1), body);
}
