/** Each mutator maps `(input, rng, spliceSource)` to a new input. `spliceSource` is a second input to copy from. */
import { packItems, unpackItems } from '@chainmesh/core'

/** Large enough to exceed every count limit of a decoder, and small enough to process quickly. */
export const MAX_INPUT_BYTES = 2 * 1024 * 1024

const BOUNDARY_VALUES = [0, 6, 7, 8, 10, 12, 13, 14, 16, 18, 24, 31, 32, 48, 53, 63, 64].flatMap(bits =>
  [-1n, 0n, 1n].map(delta => (1n << BigInt(bits)) + delta)
)
const REPEAT_COUNTS = [2, 3, 9, 33, 257, 1025, 4097, 8193, 70_000]
const [VARINT, FIXED64, DELIMITED, FIXED32] = [0n, 1n, 2n, 5n]

const JSON_VALUES = [
  'null',
  'true',
  '[]',
  '{}',
  '""',
  '-1',
  '-0',
  '0.5',
  '1e999',
  '1e-999',
  '9'.repeat(81),
  '"0x"',
  '" "',
  '"\\ud800"',
  '"\\u0000\\u001b[2J"',
  '"__proto__"',
  '"constructor"',
  '{"__proto__":{"a":1}}',
  '{"__proto__":null}',
  '{"toString":1,"valueOf":1}',
  '{"toJSON":1}',
  '{"length":1e9}',
  ...BOUNDARY_VALUES.flatMap(value => [`${value}`, `"${value}"`])
]

/** Prefers small counts, because long inputs are slow. */
const pickRepeatCount = (length, rng) =>
  Math.min(
    rng.pickElement(rng.nextBoolean(1 / 10) ? REPEAT_COUNTS : REPEAT_COUNTS.slice(0, 4)),
    Math.ceil(MAX_INPUT_BYTES / (length + 1))
  )
const repeatBytes = (bytes, rng) =>
  bytes.length === 0 ? bytes : Buffer.alloc(bytes.length * pickRepeatCount(bytes.length, rng), bytes)

/** Replaces a random byte range, and sometimes truncates the input after it. */
export function mutateBytes(input, rng, spliceSource) {
  const start = rng.nextInt(0, input.length)
  const end = Math.min(input.length, start + rng.pickElement([1, 1, 2, 4, 8, 16, rng.nextInt(0, input.length)]))
  const slice = input.subarray(start, end)
  const replacement = rng.pickElement([
    () => slice.map(byte => byte ^ (1 << rng.nextIndex(8))),
    () => Buffer.alloc(slice.length, rng.pickElement([0, 0x7f, 0x80, 0xff])),
    () => rng.nextBytes(Math.min(slice.length, 256)),
    () => Buffer.concat([rng.nextBytes(rng.nextInt(1, 8)), slice]),
    () => encodeVarint(rng.pickElement(BOUNDARY_VALUES)),
    () => Buffer.alloc(0),
    () => repeatBytes(slice, rng),
    () => spliceSource.subarray(rng.nextIndex(spliceSource.length))
  ])()
  return Buffer.concat([
    input.subarray(0, start),
    replacement,
    input.subarray(rng.nextBoolean(1 / 16) ? input.length : end)
  ])
}

/** Mutates a field at any depth, and updates the enclosing length prefixes so that the decoder reaches it. */
export function mutateProtobuf(input, rng, spliceSource) {
  const fields = parseFields(input)
  if (fields === undefined || rng.nextBoolean(1 / 8)) return mutatePackedItems(input, rng, spliceSource)
  const index = rng.nextIndex(fields.length)
  const { tag, value, rawBytes } = fields[index]
  const mutateValue = () => {
    if (typeof value === 'bigint')
      return encodeField(
        tag,
        rng.nextBoolean(1 / 3)
          ? BigInt.asUintN(64, value + BigInt(rng.nextInt(-2, 2)))
          : rng.pickElement(BOUNDARY_VALUES)
      )
    return encodeField(tag, rng.nextBoolean(1 / 6) ? repeatBytes(value, rng) : mutateProtobuf(value, rng, spliceSource))
  }
  const replacement = rng.pickElement([
    mutateValue,
    mutateValue,
    mutateValue,
    mutateValue,
    () => Buffer.alloc(0),
    () => repeatBytes(rawBytes, rng),
    () => Buffer.concat([rawBytes, rng.pickElement(parseFields(spliceSource) ?? fields).rawBytes]),
    () => encodeField(BigInt(rng.nextIndex(80)), value)
  ])()
  return Buffer.concat(fields.map(field => field.rawBytes).with(index, replacement))
}

/** Repeats, deletes or mutates one item in a list of length-prefixed items. */
export function mutatePackedItems(input, rng, spliceSource) {
  const items = tryUnpackItems(input)
  if (items.length === 0 || rng.nextBoolean(1 / 3)) return mutateBytes(input, rng, spliceSource)
  const index = rng.nextIndex(items.length)
  const replacement = rng.nextBoolean(1 / 4)
    ? Array(pickRepeatCount(items[index].length, rng)).fill(items[index])
    : rng.nextBoolean(1 / 8)
      ? []
      : [mutateProtobuf(items[index], rng, spliceSource)]
  return packItems([...items.slice(0, index), ...replacement, ...items.slice(index + 1)])
}

/** Mutates one key or value of any type. It edits the text, to produce JSON that `JSON.stringify` cannot. */
export function mutateJson(input, rng, spliceSource) {
  const text = input.toString()
  const spans = findJsonSpans(text)
  if (spans.length === 0 || rng.nextBoolean(1 / 8)) return mutateBytes(input, rng, spliceSource)
  const [start, end] = rng.pickElement(spans)
  const value = text.slice(start, end)
  const depth = pickRepeatCount(1, rng)
  const replacement = rng.pickElement([
    () => rng.pickElement(JSON_VALUES),
    () => rng.pickElement(JSON_VALUES),
    () => text.slice(...rng.pickElement(spans)),
    () => JSON.stringify(mutateBytes(Buffer.from(value.slice(1, -1)), rng, spliceSource).toString()),
    () => value.replace(/\w(?=\w*"$)/, rng.nextIndex(16).toString(16)),
    () => Array(pickRepeatCount(value.length, rng)).fill(value).join(),
    () => `${'['.repeat(depth)}${value}${']'.repeat(depth)}`,
    () => `${'{"a":'.repeat(depth)}${value}${'}'.repeat(depth)}`
  ])()
  return Buffer.from(text.slice(0, start) + replacement + text.slice(end))
}

/** Returns `[start, end]` for each key and value in the first 8,192 characters of `text`. */
function findJsonSpans(text) {
  const [spans, bracketOffsets] = [[], []]
  for (const { 0: token, index } of text
    .slice(0, 8192)
    .matchAll(/"(?:[^"\\]|\\.)*"|-?\d[\d.e+-]*|true|false|null|[[\]{}]/g)) {
    if (token === '[' || token === '{') bracketOffsets.push(index)
    else spans.push([token === ']' || token === '}' ? (bracketOffsets.pop() ?? index) : index, index + token.length])
  }
  return spans
}

function encodeVarint(value) {
  const bytes = []
  for (; value >= 128n; value >>= 7n) bytes.push(Number(value & 127n) | 128)
  return Buffer.from([...bytes, Number(value)])
}

function encodeField(tag, value) {
  if (typeof value === 'bigint') return Buffer.concat([encodeVarint(tag), encodeVarint(value)])
  return Buffer.concat([
    encodeVarint(tag),
    ...(tag % 8n === DELIMITED ? [encodeVarint(BigInt(value.length))] : []),
    value
  ])
}

/** Returns undefined unless `input` is a protobuf message with 1 to 256 fields. */
function parseFields(input) {
  const fields = []
  let offset = 0
  const readVarint = () => {
    let value = 0n
    for (let shift = 0n; shift < 70n && offset < input.length; shift += 7n) {
      value |= BigInt(input[offset] & 127) << shift
      if (input[offset++] < 128) return value
    }
    offset = Infinity
    return 0n
  }
  while (offset < input.length && fields.length < 256) {
    const start = offset
    const tag = readVarint()
    const wireType = tag % 8n
    if (tag < 8n || ![VARINT, FIXED64, DELIMITED, FIXED32].includes(wireType)) return undefined
    const valueOrLength = wireType === FIXED64 ? 8n : wireType === FIXED32 ? 4n : readVarint()
    const value = wireType === VARINT ? valueOrLength : input.subarray(offset, (offset += Number(valueOrLength)))
    fields.push({ tag, value, rawBytes: input.subarray(start, offset) })
  }
  return offset === input.length && fields.length > 0 ? fields : undefined
}

/** Returns an empty array if `input` is malformed or has more than 256 items. */
function tryUnpackItems(input) {
  try {
    return unpackItems(input, 256)
  } catch {
    return []
  }
}
