import { ChainmeshError, parseHex, printable } from '@chainmesh/core'

export function parseHexParam(params: Record<string, unknown>, name: string): Uint8Array {
  const value = params[name]
  const bytes = typeof value === 'string' ? parseHex(value, name) : undefined
  if (bytes === undefined || bytes.byteLength === 0)
    throw new ChainmeshError('BAD_PARAMS', `"${name}" must be a non-empty hex string, not ${formatParam(value)}`)
  return bytes
}

/** Also takes a numeric string. Returns undefined for a parameter that is absent or null. */
export function parseIntegerParam(params: Record<string, unknown>, name: string, min: 0 | 1): number | undefined {
  const value = params[name]
  if (value === undefined || value === null) return undefined
  const integer = typeof value === 'string' && value.trim() !== '' ? Number(value) : value
  if (typeof integer === 'number' && Number.isSafeInteger(integer) && integer >= min) return integer
  const range = min === 0 ? 'non-negative' : 'positive'
  throw new ChainmeshError('BAD_PARAMS', `"${name}" must be a ${range} integer, not ${formatParam(value)}`)
}

/** Describes a parameter in an error message. An object is not serialised, because it may be large or deeply nested. */
export function formatParam(value: unknown): string {
  if (typeof value === 'string') return `"${printable(value, 40)}"`
  return typeof value === 'object' && value !== null ? 'an object or array' : String(value)
}
