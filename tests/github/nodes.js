// What a site holds, as the objects of GitHub's schema. A field that is a function gets its arguments.

import { Refusal, VIEWER } from "./site.js";

/** As on GitHub, a page must have a size, of 100 at most. */
export function connection(all, show) {
  return ({ first, last, after }) => {
    const size = first ?? last;
    if (size > 100) {
      throw new Refusal("EXCESSIVE_PAGINATION", `Requesting ${size} records exceeds the limit of 100.`);
    }
    const start = last === undefined ? Number(after ?? 0) : Math.max(all.length - last, 0);
    return {
      totalCount: all.length,
      pageInfo: { hasNextPage: start + size < all.length, endCursor: String(start + size) },
      nodes: () => {
        if (size === undefined) {
          throw new Refusal("MISSING_PAGINATION_BOUNDARIES", "You must provide a `first` or `last` value.");
        }
        return all.slice(start, start + size).map(show);
      },
    };
  };
}

function counts(states) {
  return [...new Set(states)].map((state) => ({ state, count: states.filter((it) => it === state).length }));
}

export class Nodes {
  constructor(site) {
    this.site = site;
  }

  /** GraphQL names a bot without its `[bot]`. */
  actor(name) {
    return name && { __typename: name.endsWith("[bot]") ? "Bot" : "User", id: name, login: name.replace("[bot]", "") };
  }

  written({ author }) {
    return { author: this.actor(author), viewerDidAuthor: author === VIEWER };
  }

  repository(repository) {
    const { site } = this;
    const own = repository === site.main ? site.items : [];
    const numbered = ({ number }) => {
      if (!own[number - 1]) {
        throw new Refusal("NOT_FOUND", `Could not resolve to an issue or pull request with the number of ${number}.`);
      }
      return this.item(own[number - 1]);
    };
    const listed = (kind) => (args) => {
      const fits = (it) => (args.states ?? [it.state]).includes(it.state) && (args.headRefName ?? it.headRefName) === it.headRefName;
      return connection(own.filter((it) => it.kind === kind && fits(it)).reverse(), (it) => this.item(it))(args);
    };
    return {
      id: repository.fullName,
      name: repository.name,
      nameWithOwner: repository.fullName,
      owner: this.actor(repository.owner),
      url: `http://github.localhost/${repository.fullName}`,
      sshUrl: `git@github.localhost:${repository.fullName}.git`,
      parent: () => repository.parent && this.repository(repository.parent),
      defaultBranchRef: () => this.branch(repository, "main") ?? { name: "main" },
      viewerPermission: repository.owner === VIEWER ? "ADMIN" : (site.permissions[VIEWER] ?? "read").toUpperCase(),
      isPrivate: false,
      hasIssuesEnabled: true,
      hasWikiEnabled: false,
      mergeCommitAllowed: true,
      rebaseMergeAllowed: true,
      squashMergeAllowed: true,
      pullRequest: numbered,
      issueOrPullRequest: numbered,
      pullRequests: listed("pull"),
      issues: listed("issue"),
      object: ({ oid }) => this.commit(oid),
    };
  }

  branch(repository, name) {
    const oid = repository.branches.get(name);
    return oid ? { id: name, name, target: this.commit(oid) } : null;
  }

  commit(oid) {
    const jobs = this.site.jobs.filter((job) => job.commit === oid);
    const latest = [...new Map(jobs.map((job) => [`${job.name} ${job.event}`, job])).values()];
    const states = (isStatus, pending) => latest.filter((it) => !it.isStatus !== isStatus).map((it) => it.conclusion ?? pending);
    const contexts = (args) => ({
      ...connection(jobs, (job) => this.job(job))(args),
      checkRunCountsByState: counts(states(false, "IN_PROGRESS")),
      statusContextCountsByState: counts(states(true, "PENDING")),
    });
    const conclusions = latest.map((job) => job.conclusion ?? "PENDING");
    const state = ["FAILURE", "PENDING"].find((it) => conclusions.includes(it)) ?? "SUCCESS";
    return { __typename: "Commit", oid, statusCheckRollup: jobs.length > 0 ? { state, contexts } : null };
  }

  job({ id, name, conclusion, summary, isStatus, event = "pull_request" }) {
    if (isStatus) {
      return { __typename: "StatusContext", context: name, state: conclusion ?? "PENDING", description: summary };
    }
    const status = conclusion ? "COMPLETED" : "IN_PROGRESS";
    const checkSuite = { workflowRun: { event, workflow: { name: "CI" } } };
    return { __typename: "CheckRun", databaseId: id, name, status, conclusion, summary, checkSuite };
  }

  item(item) {
    const { number, url, state, title, body, updatedAt } = item;
    const common = { id: `I${number}`, number, url, state, title, body, updatedAt, closed: state !== "OPEN" };
    return { ...common, ...this.written(item), ...(item.kind === "pull" ? this.pull(item) : this.issue(item)) };
  }

  pull(pull) {
    const { main, repositories } = this.site;
    const source = repositories.get(pull.from);
    const { headRefName, headRefOid, baseRefName } = pull;
    const merges = () => (main.merged(main.branches.get(baseRefName), headRefOid) ? "MERGEABLE" : "CONFLICTING");
    const review = (it) => ({ ...this.comment(it), authorCanPushToRepository: this.site.canPush(it.author) });
    return {
      __typename: "PullRequest",
      headRefName,
      headRefOid,
      baseRefName,
      isDraft: pull.draft,
      isCrossRepository: source !== main,
      headRepositoryOwner: this.actor(source.owner),
      repository: () => this.repository(main),
      headRef: this.branch(source, headRefName),
      baseRef: this.branch(main, baseRefName),
      mergeable: () => (pull.state === "OPEN" ? merges() : "UNKNOWN"),
      mergeCommit: pull.mergeCommit && this.commit(pull.mergeCommit),
      commits: connection([headRefOid], (oid) => ({ commit: this.commit(oid) })),
      comments: connection(pull.comments, (it) => this.comment(it)),
      reviews: connection(pull.reviews, review),
      reviewThreads: connection(pull.threads, (it) => this.thread(it)),
    };
  }

  comment(comment) {
    return { isMinimized: false, ...comment, ...this.written(comment) };
  }

  thread(thread) {
    const show = (it) => ({ ...this.comment(it), state: "SUBMITTED", diffHunk: thread.diffHunk });
    return { __typename: "PullRequestReviewThread", ...thread, comments: connection(thread.comments, show) };
  }

  issue(issue) {
    const labelled = ({ label, actor, at }) => {
      return { __typename: "LabeledEvent", createdAt: at, actor: this.actor(actor), label: { name: label } };
    };
    const closing = this.site.pulls.filter((pull) => pull.body.split("\n").includes(`Closes #${issue.number}`));
    return {
      __typename: "Issue",
      lastEditedAt: issue.lastEditedAt,
      editor: this.actor(issue.editor),
      labels: connection(issue.events, ({ label }) => ({ name: label })),
      timelineItems: connection(issue.events, labelled),
      blockedBy: connection(issue.blockedBy, (number) => this.item(this.site.items[number - 1])),
      closedByPullRequestsReferences: connection(closing, (pull) => this.item(pull)),
    };
  }
}
