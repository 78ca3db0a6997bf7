// What one test's GitHub holds. Branches and commits are those of real bare repositories.

import { spawnSync } from "node:child_process";

export const VIEWER = "me";

/** GitHub's answer to a call that it understands and will not carry out. */
export class Refusal extends Error {
  constructor(type, message) {
    super(message);
    this.type = type;
  }
}

export class Repository {
  constructor(fullName, dir, parent) {
    [this.owner, this.name] = fullName.split("/");
    Object.assign(this, { fullName, dir, parent, branches: new Map(), merges: new Map() });
  }

  /** What git prints, or null if it fails. */
  git(...args) {
    const person = ["-c", "user.name=GitHub", "-c", "user.email=noreply@example.com"];
    const ended = spawnSync("git", ["--git-dir", this.dir, ...person, ...args], { encoding: "utf8" });
    return ended.status === 0 ? ended.stdout.trim() : null;
  }

  readBranches() {
    const listed = this.git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads") ?? "";
    this.branches = new Map(listed.split("\n").map((line) => line.split(" ")));
  }

  /** The tree of the merge of two commits, or null if they conflict. */
  merged(one, other) {
    if (!this.merges.has(one + other)) {
      this.merges.set(one + other, this.git("merge-tree", "--write-tree", one, other));
    }
    return this.merges.get(one + other);
  }
}

export class Site {
  constructor(dir) {
    this.main = new Repository("o/r", dir);
    /** By name. An old name leads to the same repository. */
    this.repositories = new Map([["o/r", this.main]]);
    this.permissions = { [VIEWER]: "write", alice: "write", reader: "read" };
    /** Issues and pull requests share their numbers. */
    this.items = [];
    this.jobs = [];
    this.calls = [];
    this.failures = [];
    this.ticks = 0;
  }

  /** A number and a time that no other event has. */
  tick() {
    this.ticks += 1;
    return { id: this.ticks, at: new Date(Date.UTC(2030, 0, 1, 0, 0, this.ticks)).toISOString().replace(".000", "") };
  }

  get pulls() {
    return this.items.filter((item) => item.kind === "pull");
  }

  canPush(login) {
    return ["write", "admin"].includes(this.permissions[login]);
  }

  add(kind, fields) {
    const number = this.items.length + 1;
    const url = `http://github.localhost/${this.main.fullName}/${kind === "pull" ? "pull" : "issues"}/${number}`;
    const item = { kind, number, url, state: "OPEN", body: "", author: VIEWER, updatedAt: this.tick().at, ...fields };
    this.items.push(item);
    return item;
  }

  /** Notices what has been pushed. A request whose branch or base is deleted is closed. */
  catchUp() {
    new Set(this.repositories.values()).forEach((repository) => repository.readBranches());
    for (const pull of this.pulls.filter((it) => it.state === "OPEN")) {
      const source = this.repositories.get(pull.from);
      const head = source.branches.get(pull.headRefName);
      if (!head || !this.main.branches.has(pull.baseRefName)) {
        this.change(pull, { state: "CLOSED" });
      } else if (head !== pull.headRefOid) {
        if (source !== this.main) {
          this.main.git("fetch", "-q", source.dir, `+${head}:refs/pull/${pull.number}/head`);
        }
        this.change(pull, { headRefOid: head });
      }
    }
  }

  change(item, fields) {
    Object.assign(item, fields, { updatedAt: this.tick().at });
  }

  openPull({ head, baseRefName, title, body = "", draft = false, author = VIEWER }) {
    const [headRefName, owner = this.main.owner] = head.split(":").reverse();
    const source = this.repositories.get(`${owner}/${this.main.name}`);
    const isOfNetwork = source === this.main || source?.parent === this.main;
    const headRefOid = isOfNetwork && source.branches.get(headRefName);
    const base = this.main.branches.get(baseRefName);
    const isSame = (it) => it.state === "OPEN" && it.from === source.fullName && it.headRefName === headRefName;
    if (!headRefOid || !base) {
      throw new Refusal("UNPROCESSABLE", "Head ref and base ref must be branches");
    } else if (this.pulls.some((it) => isSame(it) && it.baseRefName === baseRefName)) {
      throw new Refusal("UNPROCESSABLE", `A pull request already exists for ${owner}:${headRefName}.`);
    } else if (this.main.git("merge-base", "--is-ancestor", headRefOid, base) !== null) {
      throw new Refusal("UNPROCESSABLE", `No commits between ${baseRefName} and ${headRefName}`);
    }
    this.main.git("fetch", "-q", source.dir, headRefOid);
    const fields = { from: source.fullName, headRefName, headRefOid, baseRefName, title, body: checked(body), draft, author };
    return this.add("pull", { ...fields, comments: [], reviews: [], threads: [] });
  }

  /** Adds a comment or a review to `list`, which is one of those of `pull`. */
  write(pull, list, fields) {
    const { id, at } = this.tick();
    const comment = { id: `C${id}`, url: `${pull.url}#c${id}`, createdAt: at, author: VIEWER, ...fields };
    checked(comment.body);
    list.push(comment);
    this.change(pull, {});
    return comment;
  }

  /** A comment on a line is always part of a review. */
  writeOnLine(pull, thread, fields) {
    this.write(pull, pull.reviews, { author: fields.author ?? VIEWER, body: "", state: "COMMENTED" });
    return this.write(pull, thread.comments, fields);
  }
}

export function checked(body) {
  if ([...body].length > 65536) {
    throw new Refusal("UNPROCESSABLE", "Body is too long (maximum is 65536 characters)");
  }
  return body;
}
