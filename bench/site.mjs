// The benchmark site: a cookie login and a search API. It prints its port, and exits when stdin closes.
import { createServer } from "node:http";

/** @param {number} count @param {number} summaryChars */
function makeResultsJson(count, summaryChars) {
  const items = Array.from({ length: count }, (_, index) => ({
    id: `result-${index + 1}`,
    title: `The title of result ${index + 1}`,
    url: `/results/${index + 1}`,
    rank: index,
    summary: "".padEnd(summaryChars, "A line of plain text. "),
  }));
  return JSON.stringify({ items });
}

/** @type {Record<string, string>} */
const api = { "/api/search": makeResultsJson(20, 100), "/api/large": makeResultsJson(100, 450) };
const page = '<!doctype html><title>Signed in</title><link rel="icon" href="data:,">';

const server = createServer((request, response) => {
  const body = api[request.url ?? ""];
  response.setHeader("cache-control", "no-store");
  if (body === undefined) {
    response.setHeader("set-cookie", "login=yes; HttpOnly").setHeader("content-type", "text/html").end(page);
  } else if (request.headers.cookie === "login=yes") {
    response.setHeader("content-type", "application/json").end(body);
  } else {
    response.writeHead(401).end();
  }
});
server.listen(0, "127.0.0.1", () => console.log(/** @type {{port: number}} */ (server.address()).port));
process.stdin.resume().on("end", () => process.exit());
