// Parses a catalog with AsyncAPI's own parser, and prints what that found in it.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { Parser } from "@asyncapi/parser";

const ERROR = 0;
const { document, diagnostics } = await new Parser().parse(readFileSync(process.argv[2], "utf8"));
assert.deepEqual(diagnostics.filter(({ severity }) => severity === ERROR), []);

const byId = (things, describe) => Object.fromEntries(things.all().map((thing) => [thing.id(), describe(thing)]));
console.log(JSON.stringify({
  operations: byId(document.operations(), (operation) => operation.channels().all().map((channel) => channel.address())),
  fields: byId(document.components().messages(), (message) => Object.keys(message.payload()?.properties() ?? {})),
}));
