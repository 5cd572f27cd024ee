import { printable } from '@chainmesh/core'

/** Describes an invalid option value for an error message. */
export function formatValue(value: unknown): string {
  if (value instanceof Uint8Array) return `${value.byteLength} bytes`
  if (Array.isArray(value)) return `an array of length ${value.length}`
  if (typeof value === 'string') return `"${printable(value, 80)}"`
  return typeof value === 'object' && value !== null ? 'an object' : printable(String(value), 80)
}
