// The Markdown that models write, as elements. HTML in it is text, and an image is only a link.

import { h } from "./dom.js";

const DEEPEST = 8;
const FENCE = /^\s*(`{3,}|~{3,})[^`]*$/;
const HEADING = /^(#{1,6}) (.*)/;
const RULE = /^ {0,3}(?:-{3,}|\*{3,}|_{3,})\s*$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[\s|:-]+$/;

// Each span is bounded, so that a text of nothing but openers costs no more than any other.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`{1,3})(?<code>[^`].{0,1000}?)\k<ticks>/,
    /!?\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /(?<bare>https?:\/\/[^\s<>]{0,2000}[^\s<>.,;:!?)\]'"*])/,
    /\*\*(?<strong>\S.{0,1000}?)\*\*(?!\*)/,
    /~~(?<del>\S.{0,1000}?)~~/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_].{0,1000}?)(?<!\s)\k<mark>(?![\w*])/,
  ]
    .map((part) => part.source)
    .join("|"),
  "g",
);

export function markdown(text) {
  return h("div.prose", { dir: "auto" }, blocks(text.split(/\r?\n/), 0));
}

function blocks(lines, depth) {
  if (depth > DEEPEST) return h("p", lines.join("\n"));
  const found = [];
  let at = 0;
  const take = (belongs) => {
    const start = at;
    while (at < lines.length && belongs(lines[at])) at++;
    return lines.slice(start, at);
  };
  const opensTable = () => lines[at].includes("|") && TABLE_RULE.test(lines[at + 1] ?? "");
  const opensBlock = (line) => [FENCE, HEADING, RULE, QUOTE, ITEM].some((each) => each.test(line));

  function list(first) {
    const items = [];
    const ordered = Boolean(first[2]);
    for (
      let item = first;
      item && Boolean(item[2]) === ordered;
      item = ITEM.exec(lines[at] ?? "")
    ) {
      const head = lines[at++].slice(item[0].length);
      const indent = new RegExp(`^ {${item[1].length + 2},${item[0].length}}`);
      const rest = take((line) => !line.trim() || indent.test(line));
      items.push(
        h("li", blocks([head, ...rest.map((line) => line.replace(indent, ""))], depth + 1)),
      );
    }
    return ordered ? h("ol", { start: first[2] }, items) : h("ul", items);
  }

  while (at < lines.length) {
    const line = lines[at];
    let match;
    if (!line.trim()) {
      at++;
    } else if ((match = FENCE.exec(line))) {
      at++;
      found.push(h("pre", take((each) => !each.trim().startsWith(match[1])).join("\n")));
      at++;
    } else if ((match = HEADING.exec(line))) {
      found.push(h(`h${Math.min(match[1].length + 2, 6)}`, inline(match[2])));
      at++;
    } else if (RULE.test(line)) {
      found.push(h("hr"));
      at++;
    } else if (QUOTE.test(line)) {
      const quoted = take((each) => QUOTE.test(each)).map((each) => each.replace(QUOTE, ""));
      found.push(h("blockquote", blocks(quoted, depth + 1)));
    } else if ((match = ITEM.exec(line))) {
      found.push(list(match));
    } else if (opensTable()) {
      found.push(table(take((each) => each.includes("|"))));
    } else {
      found.push(
        h(
          "p",
          inline(take((each) => each.trim() && !opensBlock(each) && !opensTable()).join("\n")),
        ),
      );
    }
  }
  return found;
}

function table([head, , ...body]) {
  const row = (tag, line) => {
    const cells = line
      .trim()
      .replace(/^\||\|$/g, "")
      .split(/(?<!\\)\|/);
    return h(
      "tr",
      cells.map((cell) => h(tag, inline(cell.trim()))),
    );
  };
  return h(
    "table",
    h("thead", row("th", head)),
    h(
      "tbody",
      body.map((line) => row("td", line)),
    ),
  );
}

function inline(text, depth = 0) {
  if (depth > DEEPEST) return text;
  const parts = [];
  let at = 0;
  for (const match of text.matchAll(INLINE)) {
    parts.push(text.slice(at, match.index), span(match.groups, depth + 1) ?? match[0]);
    at = match.index + match[0].length;
  }
  return [...parts, text.slice(at)];
}

function span({ escaped, code, label, target, bare, strong, del, em }, depth) {
  if (escaped) return escaped;
  if (code) return h("code", code);
  if (strong) return h("strong", inline(strong, depth));
  if (del) return h("del", inline(del, depth));
  if (em) return h("em", inline(em, depth));
  const href = target ?? bare;
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return null;
  return h(
    "a",
    { href, title: href, target: "_blank", rel: "noopener noreferrer" },
    label ? inline(label, depth) : href,
  );
}
