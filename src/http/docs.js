// Draws openapi.json as forms that call the server. Whatever comes from the server is set as text.
"use strict";

const [routes, token, filter] = ["routes", "token", "filter"].map((id) => document.getElementById(id));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const authorization = () => (token.value ? { Authorization: `Bearer ${token.value}` } : {});

function typeName(schema) {
  if (schema.enum) return schema.enum.join(" | ");
  if ("const" in schema) return String(schema.const);
  const choices = schema.oneOf ?? schema.anyOf;
  if (choices) return choices.map(typeName).filter(Boolean).join(" | ");
  if (schema.type === "array") return `list of ${typeName(Object(schema.items))}`;
  return [schema.type ?? "any"].flat().filter((name) => name !== "null").join(" | ");
}

function skeleton(schema) {
  const blank = { string: "", array: [], object: {}, boolean: false, integer: 0, number: 0 };
  return Object.fromEntries((schema.required ?? []).map((name) => [name, blank[schema.properties[name].type] ?? null]));
}

function fieldTable(schema) {
  const row = ([name, field]) =>
    element("tr", {},
      element("td", {}, element("code", {}, name)),
      element("td", {}, typeName(field), schema.required?.includes(name) && ", required"),
      element("td", {}, field.description));
  return element("table", {}, ...Object.entries(schema.properties ?? {}).map(row));
}

async function send(method, url, body, status, output) {
  status.textContent = "Waiting";
  output.textContent = "";
  const started = performance.now();
  try {
    const headers = { ...authorization(), ...(body && { "Content-Type": "application/json" }) };
    const response = await fetch(url, { method, headers, body });
    // Read piece by piece, so that a streamed run shows its progress.
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let piece; reader && !(piece = await reader.read()).done; ) output.append(piece.value);
    if (response.headers.get("Content-Type") === "application/json") {
      // Numbers keep their own digits, which a double might not hold.
      const exact = (_, value, parsed) => (typeof value === "number" && JSON.rawJSON ? JSON.rawJSON(parsed.source) : value);
      output.textContent = JSON.stringify(JSON.parse(output.textContent, exact), null, 2);
    }
    status.textContent = `${response.status} in ${Math.round(performance.now() - started)} ms`;
  } catch (error) {
    status.textContent = String(error);
  }
}

function panel(path, method, operation) {
  const content = operation.requestBody?.content["application/json"];
  const inputs = operation.parameters.map(({ name, required }) => element("input", { name, required }));
  const sample = content && JSON.stringify(content.example ?? skeleton(content.schema), null, 2);
  const body = content && element("textarea", { value: sample, rows: 7, spellcheck: false });
  const [status, output] = [element("output", {}), element("pre", {})];
  const onsubmit = (event) => {
    event.preventDefault();
    const query = new URLSearchParams();
    let url = path.slice(1);
    operation.parameters.forEach((parameter, index) => {
      const { value } = inputs[index];
      if (parameter.in === "path") url = url.replace(`{${parameter.name}}`, encodeURIComponent(value));
      else if (value) query.append(parameter.name, value);
    });
    send(method, query.size ? `${url}?${query}` : url, body?.value, status, output);
  };
  const label = ({ name, schema }, index) =>
    element("label", {}, element("code", {}, `${name} `), inputs[index], schema.description);
  return element("details", { id: operation.operationId },
    element("summary", {},
      element("b", {}, method), element("code", {}, path),
      operation["x-writes"] && element("mark", {}, "writes"), operation.summary),
    element("form", { onsubmit },
      element("p", {}, operation.summary), operation.description && element("p", {}, operation.description),
      ...operation.parameters.map(label),
      content && fieldTable(content.schema), content && element("label", {}, "Body", body),
      element("button", {}, "Send"), status, output));
}

async function draw() {
  const response = await fetch("openapi.json", { headers: authorization() });
  const api = await response.json();
  if (!response.ok) return routes.replaceChildren(element("p", {}, `${api.errors[0].message}. Enter the token above.`));
  const groups = new Map();
  for (const [path, methods] of Object.entries(api.paths)) {
    for (const [method, operation] of Object.entries(methods)) {
      const [name] = operation.tags;
      if (!groups.has(name)) groups.set(name, element("section", {}, element("h2", {}, name)));
      groups.get(name).append(panel(path, method.toUpperCase(), operation));
    }
  }
  routes.replaceChildren(...groups.values());
}

filter.oninput = () => {
  for (const details of routes.querySelectorAll("details")) {
    details.hidden = !details.firstChild.textContent.toLowerCase().includes(filter.value.toLowerCase());
  }
  for (const section of routes.children) section.hidden = !section.querySelector("details:not([hidden])");
};
token.onchange = draw;
draw();
