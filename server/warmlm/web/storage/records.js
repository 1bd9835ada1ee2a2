// The stored format, in the browser and in an exported file.
//
// A chat is no record of its own, but the turns that name it. A turn is a message with its
// replies, and only the tab that made it writes to it. So two tabs never overwrite each other:
// their turns become versions, as an edit's do. A deleted turn leaves a gap, for its followers.

export const VERSION = 1;

// randomUUID is missing on plain HTTP from another machine.
export const newId = () => [...crypto.getRandomValues(new Uint32Array(3))].map((each) => each.toString(36)).join("");

export const record = (kind, fields) => ({ id: newId(), ...fields, version: VERSION, kind });

const isText = (value) => typeof value === "string";
const hasTexts = (value, ...names) => names.every((name) => isText(value?.[name]));
const isListOf = (value, fits) => Array.isArray(value) && value.every(fits);
const isPair = (value, fits) => isListOf(value, fits) && [1, 2].includes(value.length);

const isMessage = (value) =>
  hasTexts(value, "text") && isListOf(value.files, (file) => hasTexts(file, "id", "name", "type"));
const isPlaced = (value) => hasTexts(value, "chat", "parent") && Number.isFinite(value.at);
const isReply = (value) =>
  hasTexts(value, "model", "adapter", "content", "thought", "state", "problem", "advice", "facts");

export const isSetup = (value) =>
  isPair(value?.lanes, (lane) => hasTexts(lane, "model", "adapter")) &&
  Object.values(value.options ?? [null]).every(isText);

export const draftOf = (value) => (isMessage(value) ? value : { text: "", files: [] });

const hasReplies = ({ replies, setup }) => isListOf(replies, isReply) && replies.length === setup.lanes.length;

const KINDS = new Map([
  ["turn", (value) => isPlaced(value) && isMessage(value) && isSetup(value.setup) && hasReplies(value)],
  ["gap", isPlaced],
  ["title", (value) => hasTexts(value, "chat", "text")],
  ["file", (value) => hasTexts(value, "data")],
]);

export const isReadable = (value) =>
  value?.version === VERSION && isText(value.id) && Boolean(KINDS.get(value.kind)?.(value));
