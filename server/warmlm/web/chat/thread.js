// A chat's turns are a tree, whose branches are versions. One path through it is shown.

import { recordsOf } from "../storage/archive.js";

const LONGEST_TITLE = 80;

export class Thread {
  turns = [];
  // By the id of a turn or a gap, the turn that its followers come after. "" is the start.
  #anchors = new Map([["", ""]]);
  #parents = new Map();
  #followers = new Map();
  #title = "";

  constructor(chat) {
    const records = recordsOf(chat);
    this.#title = records.find(({ kind }) => kind === "title")?.text;
    for (const each of records.filter(({ kind }) => kind !== "title").sort((a, b) => a.at - b.at)) {
      // If its parent has been lost, it follows the turn before it.
      const parent = this.#anchors.get(each.parent) ?? this.turns.at(-1)?.id ?? "";
      this.#anchors.set(each.id, each.kind === "turn" ? each.id : parent);
      if (each.kind !== "turn") continue;
      this.turns.push(each);
      this.#parents.set(each.id, parent);
      this.#followers.set(parent, [...this.after(parent), each]);
    }
  }

  get title() {
    const [first] = this.turns;
    return (
      this.#title ||
      (first?.text.trim() || first?.files[0]?.name || "New chat").slice(0, LONGEST_TITLE).replace(/\s+/g, " ")
    );
  }

  after(id) {
    return this.#followers.get(id) ?? [];
  }

  versionsOf({ id }) {
    return this.after(this.#parents.get(id));
  }

  // It goes through the given turn, and from there on through the newest versions.
  path(through) {
    const byId = new Map(this.turns.map((turn) => [turn.id, turn]));
    const path = [];
    for (let id = this.#anchors.get(through); id; id = this.#parents.get(id)) path.unshift(byId.get(id));
    for (let next; (next = this.after(path.at(-1)?.id ?? "").at(-1));) path.push(next);
    return path;
  }
}
