// A slow link between the browser and the server, which also repeats every form.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import { buffer } from "node:stream/consumers";
import { setTimeout as delay } from "node:timers/promises";

/** Milliseconds that are added to each request. */
const DELAY = 100;
/** These belong to no run, so with a new key they are a new request. */
const STARTERS = ["start", "preview"];

/** The kind of each form that any proxy has seen carried out, such as `runs/land`. */
export const kindsSent = new Set();

export class Proxy {
  carriedOut = [];
  /** A job may set this, to change something before a form reaches the server. */
  whileFormTravels = async () => {};

  /** `faults` gets each form whose two copies had different replies. */
  constructor(faults) {
    this.faults = faults;
    this.server = http.createServer((request, response) => this.relay(request, response).catch(() => response.destroy()));
  }

  /** Returns `url` as the browser is to ask for it. */
  async leadTo(url) {
    this.port = url.port;
    if (!this.server.listening) await once(this.server.listen(0, "127.0.0.1"), "listening");
    return Object.assign(new URL(url), { port: this.server.address().port });
  }

  async ask({ method, url, headers }, body) {
    const options = { host: "127.0.0.1", port: this.port, agent: false, method, path: url };
    const [reply] = await once(http.request({ ...options, headers: { ...headers, "content-length": body.length } }).end(body), "response");
    return { status: reply.statusCode, headers: reply.headers, body: await buffer(reply) };
  }

  async relay(request, response) {
    const body = await buffer(request);
    await delay(DELAY);
    const isForm = request.method === "POST";
    if (isForm) await this.whileFormTravels();
    const [reply, copy] = await Promise.all([this.ask(request, body), isForm && this.ask(request, body)]);
    if (isForm && String(reply.body) !== String(copy.body)) this.faults.push(`${request.url}: ${reply.body}, but also ${copy.body}`);
    if (isForm && reply.status === 200) this.carriedOut.push({ request, body });
    response.writeHead(reply.status, reply.headers).end(reply.body);
  }

  /** Sends each form again as another tab would, with a key of its own. All must be refused. */
  async sendStaleForms() {
    for (const { request, body } of this.carriedOut.splice(0)) {
      const parts = request.url.split("/").slice(2);
      const kind = parts.length > 2 ? `${parts[0]}/${parts[2]}` : parts.join("/");
      kindsSent.add(kind);
      if (STARTERS.includes(kind)) continue;
      const fields = new URLSearchParams(String(body));
      fields.set("form-key", randomUUID());
      const reply = await this.ask(request, Buffer.from(String(fields)));
      assert.equal(reply.status, 422, `${kind} was carried out again`);
      assert.match(String(reply.body), /moved on|has been started/);
    }
  }

  close() {
    this.server.close().closeAllConnections();
  }
}
