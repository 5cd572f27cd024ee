import { ChainmeshError, hasCode } from './errors.js'
import { printable } from './text.js'

/** Matches, in valid JSON, a brace, or a string with the colon that makes it a key. */
const JSON_TOKEN_PATTERN = /[{}]|("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?/g

/**
 * `JSON.parse` for user-edited files. A duplicate key at any depth, even with an equal value, throws `DUPLICATE_KEY`,
 * whose message has the key and its line number but no value.
 */
export function parseStrictJson(text: string): ReturnType<typeof JSON.parse> {
  const value = JSON.parse(text)
  const openObjects: Array<Set<string>> = []
  for (const { 0: token, 1: literal, 2: colon, index } of text.matchAll(JSON_TOKEN_PATTERN)) {
    if (token === '{') openObjects.push(new Set())
    if (token === '}') openObjects.pop()
    if (colon === undefined) continue
    const key: string = JSON.parse(literal!)
    const keys = openObjects.at(-1)!
    if (keys.has(key)) {
      const lineNumber = text.slice(0, index).split('\n').length
      throw new ChainmeshError('DUPLICATE_KEY', `duplicate key "${printable(key, 60)}" on line ${lineNumber}`)
    }
    keys.add(key)
  }
  return value
}

/**
 * Passes the fields of a JSON file of this `version` to `decode`, which throws if they are invalid. The file may
 * contain a secret, so no error quotes a value, and `bytes` is zeroed.
 */
export function decodeSecretJson<T>(
  bytes: Uint8Array,
  version: number,
  decode: (fields: Record<string, unknown>) => T
): T {
  let fields: Record<string, unknown> | undefined
  try {
    fields = parseStrictJson(new TextDecoder().decode(bytes))
    if (fields?.version === version) return decode(fields)
  } catch (error) {
    if (hasCode(error, 'DUPLICATE_KEY')) throw new Error(error.message, { cause: error })
  } finally {
    bytes.fill(0)
  }
  throw new Error(
    typeof fields?.version === 'number' && fields.version > version
      ? `unsupported file version ${fields.version}: this release reads version ${version}`
      : `the file is corrupt, or is not a version ${version} file of this kind`
  )
}
