/** A frame is a topic, a colon and compact JSON, whose integers are bare numbers of any size. */
import { Buffer } from 'node:buffer'
import { asError, ChainmeshError } from '@chainmesh/core/internal/errors'
import { printable } from '@chainmesh/core/internal/text'
import { isInteger, stringify } from 'lossless-json'

const COLON = ':'.charCodeAt(0)

/** Enough digits for 256 bits and a sign. The time to parse an integer is superlinear in its length. */
const MAX_NUMBER_LENGTH = 80

/**
 * Matches every number except a short integer, which `JSON.parse` reads exactly. A false match in a string costs only
 * time.
 */
const MAY_BE_ROUNDED = /(?:^|[:,[])\s*-?(?:\d{16}|\d+[.eE])/

/**
 * A string ends at a quote after an even number of backslashes, or at the end of the text, so the scan never restarts.
 */
const STRING_OR_NUMBER = /"[^"\\]*"|"[^]*?(?:(?<!\\)(?:\\\\)*"|$)|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/g

const utf8Decoder = new TextDecoder('utf-8', { fatal: true })

export function createBadNotificationError(reason: string, options?: ErrorOptions): ChainmeshError<'BAD_NOTIFICATION'> {
  return new ChainmeshError('BAD_NOTIFICATION', printable(reason), options)
}

/** Any topic with any body. Fields keep their order, and those that are `undefined` are left out. */
export function formatFrame(topic: string, body: unknown): string {
  if (typeof body !== 'object' || body === null)
    throw createBadNotificationError(`the body of ${topic} must be an object or an array`)
  return `${topic}:${stringify(body, requireExact)!}`
}

/** The inverse of `formatFrame`, with every integer as a `bigint`. It does not validate the body. */
export function decodeFrame(frame: Uint8Array | string): { topic: string; body: unknown } {
  const bytes = typeof frame === 'string' ? Buffer.from(frame) : frame
  if (!(bytes instanceof Uint8Array))
    throw createBadNotificationError(`frame must be a Uint8Array or a string, got ${typeof frame}`)
  const colonIndex = bytes.indexOf(COLON)
  if (colonIndex === -1) throw createBadNotificationError('the frame has no colon after its topic')
  const topic = Buffer.from(bytes.subarray(0, colonIndex)).toString()
  try {
    return { topic, body: parseLosslessly(utf8Decoder.decode(bytes.subarray(colonIndex + 1))) }
  } catch (cause) {
    throw createBadNotificationError(
      `the body of ${printable(topic, 40)} cannot be read as JSON: ${asError(cause).message}`,
      { cause }
    )
  }
}

/**
 * If `JSON.parse` could round a number, each number is replaced by its index in a list, padded with spaces so that
 * adjacent tokens stay separate. The parser of `lossless-json` uses 32 bytes of heap for each character of a string: a
 * gigabyte for one block.
 */
function parseLosslessly(json: string): unknown {
  if (!MAY_BE_ROUNDED.test(json)) return replaceNumbers(JSON.parse(json), BigInt)
  const numbers: Array<bigint | number> = []
  const indexedJson = json.replace(STRING_OR_NUMBER, token =>
    token.startsWith('"') ? token : ` ${numbers.push(parseNumber(token)) - 1} `
  )
  return replaceNumbers(JSON.parse(indexedJson), index => numbers[index])
}

/** A reviver would make `JSON.parse` several times slower. */
function replaceNumbers(value: unknown, mapNumber: (number: number) => unknown): unknown {
  if (typeof value === 'number') return mapNumber(value)
  if (Array.isArray(value)) return value.map(item => replaceNumbers(item, mapNumber))
  if (typeof value === 'object' && value !== null) {
    const fields = value as Record<string, unknown>
    for (const key of Object.keys(fields)) fields[key] = replaceNumbers(fields[key], mapNumber)
  }
  return value
}

function parseNumber(text: string): bigint | number {
  if (text.length > MAX_NUMBER_LENGTH)
    throw new RangeError(`a number has ${text.length} characters, expected at most ${MAX_NUMBER_LENGTH}`)
  if (isInteger(text)) return BigInt(text)
  if (!isExact(Number(text))) throw new RangeError(`the number ${text} cannot be represented exactly`)
  return Number(text)
}

function isExact(value: number): boolean {
  return Math.abs(value) <= Number.MAX_SAFE_INTEGER
}

/** Rejects values that JSON would silently write as something else. */
function requireExact(key: string, value: unknown): unknown {
  if (typeof value === 'number' && !isExact(value)) {
    throw createBadNotificationError(`"${key}" is the number ${value}, which is not exact: pass a bigint`)
  }
  if (typeof value === 'object' && ArrayBuffer.isView(value))
    throw createBadNotificationError(`"${key}" is a byte array, expected a hex string`)
  return value
}
