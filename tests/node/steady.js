// Updates and changes leave the operator where they were, and a page that is not fresh says so.
import assert from "node:assert/strict";
import { address, inBrowser } from "./browser.js";

// Playwright finds an element and then uses it, and an update of the page may replace it in between.
async function despiteUpdates(use) {
  for (;;) {
    const result = await use().catch((error) => (/not attached/.test(error.message) ? null : Promise.reject(error)));
    if (result !== null) return result;
  }
}

await inBrowser(async (page) => {
  const [age, notice] = [page.locator("#age"), page.getByRole("status")];
  const cause = (text) => page.getByRole("region", { name: "Causes" }).getByText(text, { exact: true });
  await page.goto(`${address}dead?handler=once`);

  const retry = page.getByRole("button", { name: "Retry all of once: refused" });
  await retry.hover();
  const aimedAt = await despiteUpdates(() => retry.boundingBox());
  console.error("aiming at a button");
  await age.getByText("rows would move under the pointer").waitFor();
  assert.deepEqual(await retry.boundingBox(), aimedAt);
  await page.mouse.dblclick(aimedAt.x + 5, aimedAt.y + 5);
  await notice.getByText("Retried 5 dead letters.").waitFor();
  await page.mouse.move(0, 0);
  await page.getByRole("heading", { name: "Jobs by cause (75)" }).waitFor();
  // Good news goes away after a while.
  assert.match(await notice.textContent(), /^(Retried 5 dead letters\.)?$/);

  await despiteUpdates(() => cause("too late").selectText());
  console.error("text is selected");
  await age.getByText("text is selected").waitFor();
  assert.equal(await page.locator("#freshness").getAttribute("class"), "wary");
  assert.equal(await page.evaluate(() => getSelection().toString().trim()), "too late");
  await page.getByRole("button", { name: "Show the changes" }).click();
  await cause("one more").waitFor();

  await page.getByRole("button", { name: "Live" }).click();
  await page.getByRole("link", { name: "Next" }).click();
  await page.getByText("Page 2").waitFor();
  await page.locator("#live[aria-pressed=false]").waitFor();
  const discard = page.getByRole("link", { name: /^Discard evt:/ }).nth(12);
  await discard.scrollIntoViewIfNeeded();
  const place = () => page.evaluate(() => [location.search, scrollY]);
  const before = await place();
  await discard.click();
  await page.getByRole("dialog").getByRole("button", { name: "Discard" }).click();
  await page.getByRole("heading", { name: "Jobs by cause (75)" }).waitFor();
  assert.equal(await notice.textContent(), "Discarded 1 dead letter.");
  assert.deepEqual([before[0], before[1] > 0], ["?handler=once&page=2", true]);
  assert.deepEqual(await place(), before);
  assert.equal(await page.evaluate(() => document.activeElement.ariaLabel), "Jobs", "the focus stays in the table");
  const { y, height } = await age.boundingBox();
  assert.ok(y > 0 && y + height <= page.viewportSize().height, "the age is in view");
});
