/** Parses a request body as JSON, within a limit on its value count. */
import { asError, ChainmeshError, printable } from '@chainmesh/core'

// `JSON.parse` cannot be interrupted, and takes about 100 ns and 60 bytes for a value as short as `{}`.
const MAX_VALUES_PER_CALL = 20
const MIN_VALUE_LIMIT = 2_000_000

/** Matches an id that a `number` may not represent exactly. A false match only selects the slower parser. */
const INEXACT_ID = /"id"\s*:\s*-?(?:\d{16}|\d+[.eE])/

const [QUOTE, BACKSLASH, COMMA, OPEN_BRACKET, OPEN_BRACE] = new TextEncoder().encode('"\\,[{')

const utf8Decoder = new TextDecoder('utf-8', { fatal: true })

// TypeScript's library does not declare these two yet.
const { rawJSON, isRawJSON } = JSON as unknown as { rawJSON(text: string): object; isRawJSON(value: unknown): boolean }

/** A numeric id that would be rounded becomes raw JSON of its digits. Throws `BAD_JSON` or `BATCH_TOO_LARGE`. */
export function parseRequest(body: Uint8Array, maxBatchCalls: number): unknown {
  const maxValueCount = Math.max(MIN_VALUE_LIMIT, MAX_VALUES_PER_CALL * maxBatchCalls)
  if (body.byteLength > maxValueCount && countValues(body) > maxValueCount) {
    throw new ChainmeshError(
      'BATCH_TOO_LARGE',
      `request exceeds the limit of ${maxValueCount} JSON values; no call was run`
    )
  }
  try {
    const text = utf8Decoder.decode(body)
    return INEXACT_ID.test(text) ? parseWithExactIds(text) : JSON.parse(text)
  } catch (error) {
    throw new ChainmeshError('BAD_JSON', `request body is not valid JSON: ${printable(asError(error).message)}`)
  }
}

export function isValidId(id: unknown): boolean {
  return typeof id === 'number' || typeof id === 'string' || id === null || isRawJSON(id)
}

/** Several times slower than a parse without a reviver. An `id` among the parameters stays a `number`. */
function parseWithExactIds(text: string): unknown {
  const idSources = new Map<unknown, string>()
  const request = JSON.parse(text, function (key, value, context?: { source: string }) {
    if (key === 'id' && typeof value === 'number') idSources.set(this, context!.source)
    return value
  })
  for (const call of Array.isArray(request) ? request : [request]) {
    if (idSources.has(call)) call.id = rawJSON(idSources.get(call)!)
  }
  return request
}

/** Every value but the outermost follows a comma, a bracket or a brace that is outside a string. */
function countValues(json: Uint8Array): number {
  let valueCount = 0
  let isInString = false
  for (let index = 0; index < json.length; index++) {
    const byte = json[index]
    if (byte === QUOTE) isInString = !isInString
    else if (isInString) index += byte === BACKSLASH ? 1 : 0
    else if (byte === COMMA || byte === OPEN_BRACKET || byte === OPEN_BRACE) valueCount++
  }
  return valueCount
}
