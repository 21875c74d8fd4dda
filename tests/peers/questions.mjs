// What the conformance suite expects a server to ask of its client.

const elicit = (properties, required = []) => ({
  method: "elicitation/create",
  params: { message: "Fill this in.", requestedSchema: { type: "object", properties, required } },
});
const string = { type: "string" };
const three = (start) => [1, 2, 3].map((number) => `${start}${number}`);
const titled = three("value").map((value) => ({ const: value, title: value.toUpperCase() }));

export const form = (...names) =>
  elicit(Object.fromEntries(names.map((name) => [name, string])), names);
export const confirm = elicit({ ok: { type: "boolean" } }, ["ok"]);
export const roots = { method: "roots/list", params: {} };

export const sampling = {
  method: "sampling/createMessage",
  params: {
    messages: [{ role: "user", content: { type: "text", text: "Say something." } }],
    maxTokens: 100,
  },
};

export const defaults = elicit({
  name: { ...string, default: "John Doe" },
  age: { type: "integer", default: 30 },
  score: { type: "number", default: 95.5 },
  status: { ...string, enum: ["active", "inactive", "pending"], default: "active" },
  verified: { type: "boolean", default: true },
});

export const enums = elicit({
  untitledSingle: { ...string, enum: three("option") },
  titledSingle: { ...string, oneOf: titled },
  legacyEnum: { ...string, enum: three("opt"), enumNames: three("Option ") },
  untitledMulti: { type: "array", items: { ...string, enum: three("option") } },
  titledMulti: { type: "array", items: { anyOf: titled } },
});
