// JSON without loss of precision: an integer that a Number would round is parsed as a BigInt.

function revive(_, value, context) {
  if (typeof value !== 'number' || Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
  if (!Number.isFinite(value)) throw new RangeError('a number is too large');
  if (!context) throw new RangeError('This browser would round a large number here. Use a newer browser.');
  return /^-?\d+$/.test(context.source) ? BigInt(context.source) : value;
}

// A reviver is slow, and a stream can carry thousands of objects that do not need one.
const mayHoldLargeNumber = /\d{16}|\d[eE]\+?\d{3}\s*([,\]}]|$)/;

export const parseJSON = (text) => JSON.parse(text, mayHoldLargeNumber.test(text) ? revive : undefined);

export const toJSON = (value, indent) => JSON.stringify(value, (_, item) => (typeof item === 'bigint' ? JSON.rawJSON(String(item)) : item), indent);

const countKeys = (text) => (text.match(/"(?:[^"\\]|\\.)*"\s*:?/g) ?? []).filter((token) => token.endsWith(':')).length;

/** parseTyped parses user input. It rejects duplicate keys, of which JSON.parse would keep only the last. */
export function parseTyped(text) {
  const value = parseJSON(text);
  if (countKeys(text) !== countKeys(toJSON(value))) throw new SyntaxError('a key is given twice');
  return value;
}
