// Every page must pass axe and fit the window, in light on a desktop and in dark on a phone.
// With TEST_SCREENSHOTS set to a folder, it leaves a picture of each there.
import assert from "node:assert/strict";
import axe from "axe-core";
import { address, inBrowser } from "./browser.js";

const paths = ["overview", "flow", "events", `event?id=${process.argv[3]}`, "handler?id=ordered&jobs=dead", "dead", "workers", "tenant?tenant=acme"];
const folder = process.env.TEST_SCREENSHOTS;

await inBrowser(async (page) => {
  // An update in the middle of a check would leave axe with detached elements.
  await page.goto(address);
  await page.getByRole("button", { name: "Live" }).click();
  for (const path of paths) {
    const [name] = path.split("?");
    await page.goto(address + path);
    await page.evaluate(axe.source);
    const backgrounds = new Set();
    for (const [colorScheme, width] of [["light", 1280], ["dark", 360]]) {
      await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
      await page.setViewportSize({ width, height: 800 });
      if (folder) await page.screenshot({ path: `${folder}/${name}-${colorScheme}.png`, fullPage: true });
      const { violations } = await page.evaluate(() => axe.run({ resultTypes: ["violations"], preload: false }));
      const found = violations.map(({ id, nodes }) => `${id}: ${nodes[0].html}`);
      assert.deepEqual(found, [], `${name}, ${colorScheme}: ${found}`);
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is too wide for ${width}`);
      const outOfView = (all) => all.filter((one) => one.getBoundingClientRect().right > innerWidth).map((one) => one.outerHTML);
      assert.deepEqual(await page.locator("header nav a, main :is(button, .button, td.number)").evaluateAll(outOfView), [], `${name} at ${width}`);
      backgrounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
    }
    assert.equal(backgrounds.size, 2, "dark differs from light");
    console.error(`${name} looks right`);
  }
});
