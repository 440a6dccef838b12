// What an empty outbox shows, and what an open page says when it can no longer update.
import { address, inBrowser } from "./browser.js";

await inBrowser(async (page) => {
  for (const [path, name] of [
    ["overview", "No handler is recorded yet"],
    ["flow", "No handler is recorded yet"],
    ["events", "No events yet"],
    ["dead", "No dead jobs"],
    ["workers", "No worker is running"],
  ]) {
    await page.goto(address + path);
    await page.getByRole("heading", { name }).waitFor();
  }
  const warning = page.getByRole("alert");
  console.error("waiting for the outbox to break");
  await warning.getByText(/Not updated since .*outbox_workers/).waitFor();
  console.error("waiting for the server to stop");
  await warning.getByText(/Not updated since .*Failed to fetch/).waitFor();
  await page.getByRole("heading", { name: "No worker is running" }).waitFor();
});
