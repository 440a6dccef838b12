// Chromium, aimed at the dashboard whose address is the first argument.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

export const address = process.argv[2];

// Fails if a page throws, opens a dialog or asks any server but `origin` for anything.
export async function inBrowser(visit, origin = address) {
  const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu"] });
  try {
    const page = await browser.newPage();
    const mishaps = [];
    page.setDefaultTimeout(100_000);
    page.on("pageerror", (error) => mishaps.push(error.message));
    page.on("dialog", (dialog) => mishaps.push(`a dialog: ${dialog.message()}`));
    page.on("request", (request) => request.url().startsWith(origin) || mishaps.push(request.url()));
    await visit(page);
    assert.deepEqual(mishaps, []);
  } finally {
    await browser.close();
  }
}
