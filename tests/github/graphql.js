// Executes queries against GitHub's published schema, so that one which GitHub would refuse is refused here.

import { readFileSync } from "node:fs";

import { buildClientSchema, execute, parse, validate } from "graphql";

import { Nodes, connection } from "./nodes.js";
import { Refusal, VIEWER } from "./site.js";

const published = new URL("node_modules/@octokit/graphql-schema/schema.json", import.meta.url);
const schema = buildClientSchema(JSON.parse(readFileSync(published, "utf8")), { assumeValid: true });
const documents = new Map();

function found(value, what) {
  if (!value) {
    throw new Refusal("NOT_FOUND", `Could not resolve to ${what}.`);
  }
  return value;
}

/** Only `label:` narrows it. The newest come first. */
function search(site, query) {
  const labels = [...query.matchAll(/(?<!-)label:"?([\w-]+)/g)].map(([, label]) => label);
  const fits = (issue) => labels.every((label) => issue.events.some((event) => event.label === label));
  return site.items.filter((it) => it.kind === "issue" && it.state === "OPEN" && fits(it)).reverse();
}

function root(site) {
  const nodes = new Nodes(site);
  const pullOf = (id) => found(site.pulls.find((pull) => `I${pull.number}` === id), `a node with the id ${id}`);
  const threadOf = (id) => site.pulls.flatMap((pull) => pull.threads.map((it) => [pull, it])).find(([, it]) => it.id === id);
  return {
    rateLimit: { remaining: 5000 },
    viewer: nodes.actor(VIEWER),
    repository: ({ owner, name }) => nodes.repository(found(site.repositories.get(`${owner}/${name}`), "a Repository")),
    node: ({ id }) => (threadOf(id) ? nodes.thread(threadOf(id)[1]) : nodes.item(pullOf(id))),
    search: (args) => {
      const all = search(site, args.query);
      // gh pages through a search with `last`, which GitHub takes for `first` there.
      const page = connection(all.slice(0, 1000), (issue) => nodes.item(issue))({ first: args.first ?? args.last, after: args.after });
      return { ...page, issueCount: all.length };
    },
    createPullRequest: ({ input }) => ({ pullRequest: nodes.item(site.openPull({ ...input, head: input.headRefName })) }),
    addComment: ({ input }) => {
      const pull = pullOf(input.subjectId);
      return site.write(pull, pull.comments, { body: input.body });
    },
    addPullRequestReviewThreadReply: ({ input }) => {
      const [pull, thread] = found(threadOf(input.pullRequestReviewThreadId), "a thread");
      return site.writeOnLine(pull, thread, { body: input.body });
    },
  };
}

export async function answerGraphql(site, { query, variables }) {
  if (!documents.has(query)) {
    const document = parse(query);
    documents.set(query, { document, flaws: validate(schema, document) });
  }
  const { document, flaws } = documents.get(query);
  if (flaws.length > 0) {
    return { body: { errors: flaws.map(({ message }) => ({ message })) } };
  }
  const { data, errors } = await execute({ schema, document, rootValue: root(site), variableValues: variables });
  const shown = errors?.map(({ message, path, originalError }) => ({ type: originalError?.type, message, path }));
  return { body: { data, errors: shown } };
}
