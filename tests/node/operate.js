// Finds an event by its key, pauses its handler, retries its dead job and resumes, all by keyboard.
import assert from "node:assert/strict";
import { address, inBrowser } from "./browser.js";

await inBrowser(async (page) => {
  const focused = () => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);
  async function tabTo(name) {
    for (let presses = 0; (await focused()) !== name; presses++) {
      assert.ok(presses < 200, `Tab never reaches ${name}`);
      await page.keyboard.press("Tab");
    }
  }
  const enter = () => Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
  async function choose(name) {
    await tabTo(name);
    await enter();
  }
  async function press(name, notice) {
    await tabTo(name);
    await page.keyboard.press("Enter");
    await page.getByRole("status").getByText(notice).waitFor();
  }
  async function openStory() {
    await page.keyboard.press("/");
    await page.keyboard.type("account-7 ");
    await enter();
    await choose("fixture.keyed");
  }
  const waitForState = (state) => page.locator("tr", { has: page.locator("th a:text-is('ordered')") }).getByText(state, { exact: true }).waitFor();

  await page.goto(address);
  await press("Pause handler ordered", "Paused.");
  await page.getByRole("button", { name: "Resume handler ordered" }).waitFor();
  assert.equal(await focused(), "Resume handler ordered", "a change keeps the focus");
  console.error("paused");
  await openStory();
  await waitForState("dead");
  assert.match(await page.getByRole("region", { name: "Payload" }).textContent(), /<img src=x onerror=alert\(1\)>/);
  assert.equal(await page.locator("main img").count(), 0);
  console.error("found the dead job");

  await press("Retry ordered", "Put 1 dead letter back, but the handler is paused");
  await waitForState("paused");
  console.error("retried");
  await choose("Overview");
  await press("Resume handler ordered", "Resumed.");
  console.error("resumed");
  await openStory();
  await waitForState("waiting");

  await tabTo("account-7");
  console.error("waiting for a worker");
  await waitForState("done");
  assert.equal(await focused(), "account-7", "an update keeps the focus");
});
