// The Markdown within a block: code spans, emphasis and links, in one pass over the text.

/** The oldest mark is forgotten beyond this, which bounds both the nesting and each search. */
const MOST_OPEN_MARKS = 16;

const INLINE_MARK = /\\[!-/:-@[-`{-~]|`+|\*+|_+|~+|!?\[|\]|https?:\/\//g;
// An address holds no bracket, so no attempt to match reads past the start of the next one.
const LINK_TARGET = /\((https?:\/\/(?:[^\s()[\]<>]|\([^\s()[\]<>]*\)){1,2000})(?: "[^"\n[\]]*")?\)/iy;
const BARE_ADDRESS = /https?:\/\/(?:[^\s()[\]<>`*"]|\([^\s()[\]<>]{0,200}\)){1,2000}/y;

function matchAt(pattern, text, position) {
  pattern.lastIndex = position;
  return pattern.exec(text);
}

const linkNode = (children, href) =>
  node("a", children, { href, title: href, target: "_blank", rel: "noopener noreferrer" });

class InlineParser {
  #text;
  #position = 0;
  #nodes = [];
  /** Marks that may yet be closed. Each is text at `#nodes[index]` until then. */
  #open = [];
  /** For each length, where the runs of that many backticks start, the last one first. */
  #backticks = new Map();

  constructor(text) {
    this.#text = text;
    for (const run of [...text.matchAll(/`+/g)].reverse()) {
      if (!this.#backticks.has(run[0].length)) this.#backticks.set(run[0].length, []);
      this.#backticks.get(run[0].length).push(run.index);
    }
  }

  parse() {
    for (let match; (match = matchAt(INLINE_MARK, this.#text, this.#position)); ) {
      const mark = match[0];
      this.#nodes.push(this.#text.slice(this.#position, match.index));
      this.#position = match.index + mark.length;
      if (mark[0] === "\\") this.#nodes.push(mark[1]);
      else if (mark[0] === "`") this.#codeSpan(mark);
      else if (mark[0] === "h") this.#bareAddress(mark, match.index);
      else if (mark.endsWith("[")) this.#openMark("[", mark);
      else if (mark === "]") this.#closeLink();
      else this.#emphasis(mark, match.index);
    }
    this.#nodes.push(this.#text.slice(this.#position));
    return this.#takeFrom(0);
  }

  /** Removes the nodes from `index` on, and returns them with neighbouring texts joined. */
  #takeFrom(index) {
    const taken = [];
    for (const item of this.#nodes.splice(index)) {
      if (typeof item === "string" && typeof taken.at(-1) === "string") taken[taken.length - 1] += item;
      else if (item !== "") taken.push(item);
    }
    return taken;
  }

  #openMark(kind, mark, closesToo = false) {
    if (this.#open.length === MOST_OPEN_MARKS) this.#open.shift();
    this.#open.push({ kind, index: this.#nodes.length, length: mark.length, closesToo });
    this.#nodes.push(mark);
  }

  #codeSpan(mark) {
    const starts = this.#backticks.get(mark.length) ?? [];
    while (starts.at(-1) < this.#position) starts.pop();
    if (starts.length === 0) return this.#nodes.push(mark);
    const code = this.#text.slice(this.#position, starts.at(-1));
    const padded = code.startsWith(" ") && code.endsWith(" ") && code.trim() !== "";
    this.#nodes.push(node("code", [padded ? code.slice(1, -1) : code]));
    this.#position = starts.at(-1) + mark.length;
  }

  #bareAddress(scheme, start) {
    const inBrackets = this.#open.some((open) => open.kind === "[");
    const match = inBrackets ? null : matchAt(BARE_ADDRESS, this.#text, start);
    if (!match) return this.#nodes.push(scheme);
    let end = start + match[0].length;
    while (".,:;!?'_~".includes(this.#text[end - 1])) end--;
    const address = this.#text.slice(start, end);
    this.#nodes.push(linkNode([address], address));
    this.#position = end;
  }

  /** An image becomes a link too, since loading it would tell its host what the model chose to. */
  #closeLink() {
    const at = this.#open.findLastIndex((open) => open.kind === "[");
    if (at < 0) return this.#nodes.push("]");
    const [{ index }] = this.#open.splice(at, 1);
    const target = matchAt(LINK_TARGET, this.#text, this.#position);
    if (!target) return this.#nodes.push("]");
    const label = this.#takeFrom(index + 1);
    this.#nodes[index] = linkNode(label.length > 0 ? label : [target[1]], target[1]);
    this.#open = this.#open.slice(0, at).filter((open) => open.kind !== "[");
    this.#position += target[0].length;
  }

  #emphasis(mark, start) {
    const kind = mark[0];
    if (kind === "~" ? mark.length !== 2 : mark.length > 3) return this.#nodes.push(mark);
    const before = this.#text[start - 1] ?? " ";
    const after = this.#text[this.#position] ?? " ";
    // A single mark inside a word is part of it, as in snake_case and 2*3*4.
    const isSpelling = (neighbour) =>
      (kind === "_" || (mark === "*" && /[\p{L}\p{N}]{2}/u.test(before + after))) &&
      /[\p{L}\p{N}]/u.test(neighbour);
    const opens = /\S/.test(after) && !isSpelling(before);
    const closes = /\S/.test(before) && !isSpelling(after);
    // CommonMark's rule for telling which of *a**b**c*'s marks belong together.
    const fits = (open) =>
      open.kind === kind && !((opens || open.closesToo) && open.length + mark.length === 3);

    let left = mark.length;
    for (let at; closes && left > 0 && (at = this.#open.findLastIndex(fits)) >= 0; ) {
      const { index } = this.#open[at];
      const used = Math.min(2, left, this.#nodes[index].length);
      const tag = kind === "~" ? "del" : used === 2 ? "strong" : "em";
      this.#nodes.push(node(tag, this.#takeFrom(index + 1)));
      this.#nodes[index] = this.#nodes[index].slice(used);
      this.#open.length = this.#nodes[index] === "" ? at : at + 1;
      left -= used;
    }
    if (opens && left > 0) this.#openMark(kind, kind.repeat(left), closes);
    else this.#nodes.push(kind.repeat(left));
  }
}

const parseInline = (text) => new InlineParser(text).parse();
