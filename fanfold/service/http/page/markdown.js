// The Markdown that models write, as elements. They are built from the parser's tokens and never
// from HTML, so HTML in the text stays text. An image is only a link.

import { base, download } from "./api.js";
import { fill, h } from "./dom.js";
import MarkdownIt from "./vendor/markdown-it.esm.min.mjs";

/** The parser does not bound nested emphasis, and a deep enough tree crashes the tab. */
const DEEPEST = 40;
const EXPORT = /\/(runs\/[\w-]+\/export\/[^/]+)$/;

const parser = new MarkdownIt({ linkify: true, breaks: true });
// Otherwise file names such as main.py would become links.
parser.linkify.set({ fuzzyLink: false });

export function markdown(text) {
  const open = [h("div.prose", { dir: "auto" })];
  for (const token of parser.parse(text, {}).flatMap(flattened)) {
    if (token.hidden) continue;
    const parent = open.at(-1);
    if (token.nesting < 0) open.pop();
    else if (token.nesting === 0) parent.append(leaf(token));
    else open.push(open.length > DEEPEST ? parent : parent.appendChild(container(token)));
  }
  return open[0];
}

const flattened = (token) => (token.type === "inline" ? token.children : token);

function leaf(token) {
  const { tag, content, block } = token;
  if (tag === "code") return block ? h("pre", content.replace(/\n$/, "")) : h("code", content);
  if (tag === "img") return fill(anchor(token.attrGet("src")), content || "image");
  return tag ? h(tag) : content;
}

function container(token) {
  if (token.tag === "a") return anchor(token.attrGet("href"));
  // The page's own headings come first.
  const tag = token.tag.replace(/^h(\d)/, (_, level) => `h${Math.min(+level + 2, 6)}`);
  const align = token.attrGet("style")?.replace("text-align:", "");
  return h(tag, { start: token.attrGet("start"), "data-align": align });
}

function anchor(href) {
  const url = URL.parse(href, `${location.origin}${base}/`);
  const exported = url?.origin === location.origin && EXPORT.exec(url.pathname);
  if (exported) return downloading(`${base}/${exported[1]}${url.search}`);
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return h("span");
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" });
}

function downloading(href) {
  const problem = h("span.problem", { role: "alert" });
  function onclick(event) {
    event.preventDefault();
    problem.remove();
    download(href).catch((error) => link.after(fill(problem, ` ${error.message}`)));
  }
  const link = h("a", { href, download: "", onclick });
  return link;
}
