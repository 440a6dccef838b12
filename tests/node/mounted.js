// The dashboard as an application mounts it: under a prefix, behind a login, and behind a proxy that adds a
// prefix of its own and drops the port from `Host`. Postgres goes away meanwhile.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { address, inBrowser } from "./browser.js";

const proxy = http.createServer((request, response) => {
  // A browser sends `Sec-Fetch-Site` over plain HTTP only to this machine, so most would lack it.
  const { "sec-fetch-site": _, ...headers } = { ...request.headers, host: "127.0.0.1" };
  const passed = http.request(address + request.url.replace("/ops/", ""), { method: request.method, headers });
  passed.on("response", (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers)));
  request.pipe(passed);
});
await once(proxy.listen(0, "127.0.0.1").unref(), "listening");
const origin = `http://127.0.0.1:${proxy.address().port}/`;

await inBrowser(async (page) => {
  const logIn = () => page.context().addCookies([{ name: "session", value: "operator", url: origin }]);
  const button = (name) => page.getByRole("button", { name, exact: true });
  const [notice, warning] = [page.getByRole("status"), page.getByRole("alert")];
  assert.equal((await page.goto(`${origin}ops/outbox`)).status(), 401);
  await logIn();
  await page.goto(`${origin}ops/outbox`);
  assert.equal(page.url(), `${origin}ops/outbox/overview`);
  await button("Pause handler once").click();
  await button("Resume handler once").waitFor();

  console.error("waiting for Postgres to go");
  await warning.getByText("Not updated since").waitFor();
  const { y, height } = await warning.boundingBox();
  assert.ok((await page.evaluate(() => scrollY)) > 0 && y > 0 && y + height <= page.viewportSize().height, "the warning is in view");
  await button("Resume handler once").click();
  await notice.getByText("The change may not have been made").waitFor();
  console.error("waiting for Postgres to return");
  await page.locator("#freshness.good").waitFor();
  assert.equal(await page.locator("#stale").textContent(), "");
  await button("Resume handler once").click();
  await notice.getByText("Resumed.").waitFor();

  await page.context().clearCookies();
  await warning.getByText(/Not updated since .*401/).waitFor();
}, origin);
process.exit();
