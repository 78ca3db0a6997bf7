// A stand-in for GitHub on loopback, which gh reaches as its HTTP proxy. It prints its port, and ends with its stdin.
//
// `POST /sites` with `{dir}` makes a site whose repository o/r is the bare one at `dir`, and returns that site's own
// port. There, `POST /control/NAME` calls the method NAME of `Control`, as a person or CI would act on GitHub.

import { createServer } from "node:http";
import { text } from "node:stream/consumers";

import { Control } from "./control.js";
import { answerGraphql } from "./graphql.js";
import { answerRest } from "./rest.js";
import { Site } from "./site.js";

function listen(answer) {
  const server = createServer(async (request, response) => {
    const url = new URL(request.url, "http://control");
    const sent = await text(request).catch(() => "");
    let reply;
    try {
      reply = await answer({ method: request.method, url, headers: request.headers, body: sent && JSON.parse(sent) });
    } catch (error) {
      console.error(error);
      reply = { status: 500, body: { message: String(error) } };
    }
    const isText = typeof reply.body === "string";
    const type = isText ? "text/plain" : "application/json; charset=utf-8";
    response.writeHead(reply.status ?? 200, { "content-type": type, ...reply.headers });
    response.end(isText ? reply.body : JSON.stringify(reply.body ?? null));
  });
  return new Promise((resolve) => server.listen(0, "127.0.0.1", () => resolve(server.address().port)));
}

async function answerApi(site, request) {
  const call = `${request.method} ${request.url.pathname} ${request.body.query ?? ""}`;
  site.calls.push({ at: Date.now(), call });
  if (request.headers.authorization !== "token made-up-token") {
    return { status: 401, body: { message: "Bad credentials" } };
  }
  const failure = site.failures.find((it) => it.times > 0 && call.includes(it.on));
  if (failure) {
    failure.times -= 1;
  }
  let reply;
  if (!failure || failure.isDone) {
    site.catchUp();
    reply = await (request.url.pathname === "/graphql" ? answerGraphql(site, request.body) : answerRest(site, request));
  }
  return failure ?? reply;
}

function answerSite(site, request) {
  const name = request.url.pathname.split("/").at(-1);
  switch (request.url.host) {
    case "control":
      site.catchUp();
      return { body: { result: new Control(site)[name](request.body) ?? null } };
    case "api.github.localhost":
      return answerApi(site, request);
    case "logs.github.localhost":
      return { body: site.jobs.find((job) => job.id === Number(name)).log };
    default:
      return { status: 502, body: { message: "This proxy leads nowhere else" } };
  }
}

const port = await listen(async ({ body }) => {
  const site = new Site(body.dir);
  return { body: { result: await listen((request) => answerSite(site, request)) } };
});
console.log(port);
process.stdin.on("end", () => process.exit()).resume();
