// What a test does to its GitHub, in the place of people and of CI.

import { Repository } from "./site.js";

export class Control {
  constructor(site) {
    this.site = site;
  }

  /** With no `dir` it is another name of o/r. */
  repository({ name, dir, isFork }) {
    const { site } = this;
    site.repositories.set(name, dir ? new Repository(name, dir, isFork ? site.main : undefined) : site.main);
  }

  /** Has o/r be another bare repository. */
  move({ dir }) {
    this.site.main.dir = dir;
  }

  permit(permissions) {
    Object.assign(this.site.permissions, permissions);
  }

  pulls() {
    return this.site.pulls;
  }

  item({ number }) {
    return this.site.items[number - 1];
  }

  edit({ number, ...fields }) {
    this.site.change(this.item({ number }), fields);
  }

  open(fields) {
    return this.site.openPull({ baseRefName: "main", title: "Theirs", ...fields }).number;
  }

  /** `labels` gives the account that has applied each. */
  issue({ labels = {}, ...fields }) {
    const { number } = this.site.add("issue", { events: [], blockedBy: [], ...fields });
    Object.entries(labels).forEach(([label, actor]) => this.label({ number, label, actor }));
    return number;
  }

  label({ number, label, actor }) {
    this.item({ number }).events.push({ label, actor, at: this.site.tick().at });
  }

  reword({ number, body, editor }) {
    this.edit({ number, body, editor, lastEditedAt: this.site.tick().at });
  }

  /** With a `state` it is a review, and with a `path` a comment on a line. Returns its id. */
  comment({ number, path, line, isResolved = false, ...fields }) {
    const pull = this.item({ number });
    if (!path) {
      return this.site.write(pull, fields.state ? pull.reviews : pull.comments, fields).id;
    }
    const lines = this.site.main.git("show", `${pull.headRefOid}:${path}`).split("\n").slice(0, line);
    const diffHunk = [`@@ -0,0 +1,${line} @@`, ...lines.map((it) => `+${it}`)].join("\n");
    const thread = { id: `T${this.site.tick().id}`, path, line, isResolved, diffHunk, comments: [] };
    pull.threads.push(thread);
    return this.site.writeOnLine(pull, thread, fields).id;
  }

  /** A job of GitHub Actions, or with `isStatus` another service's status. It runs until it has a `conclusion`. */
  job({ branch, ...fields }) {
    const commit = this.site.main.branches.get(branch);
    const jobs = this.site.jobs.filter((job) => job.commit !== commit || job.name !== fields.name || job.conclusion);
    this.site.jobs = [...jobs, { id: this.site.tick().id, commit, ...fields }];
  }

  /**
   * `deletes` is "button" if the branch is then deleted on GitHub's page, which has the requests into it go into its
   * base, and "ref" if by other means, which closes them.
   */
  merge({ number, how = "squash", deletes }) {
    const { main } = this.site;
    const pull = this.item({ number });
    const base = main.branches.get(pull.baseRefName);
    const tree = main.merged(base, pull.headRefOid);
    if (pull.state !== "OPEN" || !tree) {
      throw new Error(`${pull.url} is not mergeable`);
    }
    const parents = (how === "squash" ? [base] : [base, pull.headRefOid]).flatMap((it) => ["-p", it]);
    const mergeCommit = main.git("commit-tree", tree, ...parents, "-m", `${pull.title} (#${number})`);
    main.git("update-ref", `refs/heads/${pull.baseRefName}`, mergeCommit);
    this.site.change(pull, { state: "MERGED", mergeCommit });
    for (const [, closed] of pull.baseRefName === "main" ? pull.body.matchAll(/^Closes #(\d+)$/gm) : []) {
      this.edit({ number: Number(closed), state: "CLOSED" });
    }
    if (deletes === "button") {
      const above = this.site.pulls.filter((it) => it.state === "OPEN" && it.baseRefName === pull.headRefName);
      above.forEach((it) => this.site.change(it, { baseRefName: pull.baseRefName }));
    }
    if (deletes) {
      this.site.repositories.get(pull.from).git("update-ref", "-d", `refs/heads/${pull.headRefName}`);
    }
    return mergeCommit;
  }

  /** The next calls that have the text `on` get this answer. With `isDone`, they take effect all the same. */
  fail({ on = "", times = Infinity, body = { message: "Made to fail" }, ...fields }) {
    this.site.failures.push({ on, times, body, ...fields });
  }

  mend() {
    this.site.failures = [];
  }

  /** Those since the last time. */
  calls() {
    return this.site.calls.splice(0);
  }
}
