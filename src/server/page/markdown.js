// Markdown's blocks, as chat models write them. A line is read once for each list or quote around
// it, and every pattern is anchored, so time is linear in the text. HTML is only ever text.

/** Lists and quotes nested deeper than this are shown as they were written. */
const MOST_NESTED_BLOCKS = 10;

const FENCE = /^([ \t]*)(`{3,}|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) /;
const UNDERLINE = /^(?:={3,}|-{3,}) *$/;
const QUOTE = /^ {0,3}> ?/;
const LIST_ITEM = /^([ \t]*)([-*+]|\d{1,9}[.)])(?: {1,4}|\t|$)/;

const isBlank = (line) => line.trim() === "";
const isRule = (line) => /^(?:-{3,}|\*{3,}|_{3,})$/.test(line.replaceAll(" ", ""));
const widthOf = (text) => text.replaceAll("\t", "    ").length;
const indentOf = (line) => widthOf(/^[ \t]*/.exec(line)[0]);

function outdent(line, columns) {
  let start = 0;
  while (columns > 0 && /[ \t]/.test(line.charAt(start))) columns -= widthOf(line[start++]);
  return line.slice(start);
}

function openingFence(line) {
  const match = FENCE.exec(line);
  const info = match && line.slice(match[0].length).trim();
  if (!match || info.includes("`")) return null;
  return { indent: widthOf(match[1]), mark: match[2], language: info.split(" ", 1)[0] };
}

function tableCells(line) {
  const cells = line.trim().split(/(?<!\\)\|/);
  if (cells[0] === "") cells.shift();
  if (cells.at(-1) === "") cells.pop();
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

class BlockParser {
  #lines;
  #depth;
  #at = 0;

  constructor(lines, depth) {
    this.#lines = lines;
    this.#depth = depth;
  }

  parse() {
    const blocks = [];
    while (this.#line !== undefined) {
      if (isBlank(this.#line)) this.#at++;
      else blocks.push((this.#reader() ?? this.#paragraph).call(this));
    }
    return blocks;
  }

  get #line() {
    return this.#lines[this.#at];
  }

  /** The method that reads the block which starts at this line, unless that is a paragraph. */
  #reader() {
    const line = this.#line;
    const mayNest = this.#depth < MOST_NESTED_BLOCKS;
    if (openingFence(line)) return this.#code;
    if (HEADING.test(line)) return this.#heading;
    if (isRule(line)) return this.#rule;
    if (mayNest && QUOTE.test(line)) return this.#quote;
    if (mayNest && LIST_ITEM.test(line)) return this.#list;
    return this.#startsTable() ? this.#table : null;
  }

  #takeWhile(belongs) {
    const start = this.#at;
    while (this.#line !== undefined && belongs(this.#line)) this.#at++;
    return this.#lines.slice(start, this.#at);
  }

  #nested(lines) {
    return new BlockParser(lines, this.#depth + 1).parse();
  }

  #paragraph() {
    const lines = this.#takeWhile((line) => !isBlank(line) && !this.#reader() && !UNDERLINE.test(line));
    if (lines.length === 0) return node("p", [this.#lines[this.#at++]]);
    const children = parseInline(lines.join("\n").trimEnd());
    if (!UNDERLINE.test(this.#line ?? "")) return node("p", children);
    return node(this.#lines[this.#at++][0] === "=" ? "h2" : "h3", children);
  }

  /** One level down, since the page has the only h1. */
  #heading() {
    const line = this.#lines[this.#at++];
    const [prefix, marks] = HEADING.exec(line);
    const text = line.slice(prefix.length).trim().replace(/ #{1,6}$/, "");
    return node(`h${Math.min(marks.length + 1, 6)}`, parseInline(text));
  }

  #rule() {
    this.#at++;
    return node("hr");
  }

  #code() {
    const { indent, mark, language } = openingFence(this.#lines[this.#at++]);
    const lines = this.#takeWhile((line) => {
      const fence = openingFence(line);
      return !(fence?.mark.startsWith(mark) && fence.language === "" && fence.indent < indent + 4);
    });
    this.#at++;
    const code = lines.map((line) => outdent(line, indent)).join("\n");
    const copy = node("button", ["Copy"], { class: "copy-code" });
    const bar = node("div", [node("span", [language]), copy]);
    return node("div", [bar, node("pre", [node("code", [code])])], { class: "code" });
  }

  #quote() {
    const lines = this.#takeWhile((line) => QUOTE.test(line));
    return node("blockquote", this.#nested(lines.map((line) => line.replace(QUOTE, ""))));
  }

  #list() {
    const marker = LIST_ITEM.exec(this.#line)[2];
    const items = [];
    while (LIST_ITEM.exec(this.#line ?? "")?.[2].at(-1) === marker.at(-1) && !isRule(this.#line)) {
      items.push(this.#listItem());
    }
    const start = parseInt(marker, 10);
    return Number.isNaN(start) ? node("ul", items) : node("ol", items, { start: `${start}` });
  }

  /** Models indent loosely, so two columns more than the marker has are enough to be inside. */
  #listItem() {
    const first = this.#lines[this.#at++];
    const [prefix, indent] = LIST_ITEM.exec(first);
    const [inside, content] = [widthOf(indent) + 2, widthOf(prefix)];
    const rest = this.#takeWhile((line) => isBlank(line) || indentOf(line) >= inside);
    const lines = [first.slice(prefix.length), ...rest.map((line) => outdent(line, content))];
    return node("li", this.#nested(lines));
  }

  #startsTable() {
    const next = this.#lines[this.#at + 1];
    if (!this.#line.includes("|") || !next?.includes("|")) return false;
    const rules = tableCells(next);
    const matches = rules.length > 0 && rules.length === tableCells(this.#line).length;
    return matches && rules.every((rule) => /^:?-+:?$/.test(rule));
  }

  /** Short rows are not padded: many of them under a wide header would make a quadratic table. */
  #table() {
    const [header, rules, ...body] = this.#takeWhile((line) => line.includes("|")).map(tableCells);
    const alignment = (rule) => (!rule?.endsWith(":") ? "start" : rule[0] === ":" ? "center" : "end");
    const row = (tag, cells) =>
      node("tr", cells.map((cell, i) => node(tag, parseInline(cell), { class: alignment(rules[i]) })));
    const head = node("thead", [row("th", header)]);
    const rows = node("tbody", body.map((cells) => row("td", cells)));
    return node("div", [node("table", [head, rows])], { class: "table" });
  }
}

function renderMarkdown(element, text) {
  patch(element, new BlockParser(text.split(/\r\n?|\n/), 0).parse());
}
