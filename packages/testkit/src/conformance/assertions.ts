/** The rules' assertions. The runner prefixes each message with the rule's name. */
import { inspect } from 'node:util'
import { equalBytes, printable, toHex } from '@chainmesh/core'
import type { Verdict } from '@chainmesh/core'

// Enough to distinguish two hashes.
const MAX_PRINTED_BYTES = 8

/** A port violated the rule. */
export class RuleViolation extends Error {}

/** The rule does not apply to these ports, or needs an optional fixture member. */
export class RuleSkipped extends Error {}

export function skipRule(reason: string): never {
  throw new RuleSkipped(reason)
}

export function assertRule(condition: boolean, message: string): asserts condition {
  if (!condition) throw new RuleViolation(message)
}

export function assertMatches(description: string, actual: unknown, expected: unknown): void {
  if (!matchesExpected(actual, expected))
    throw new RuleViolation(`${description} is ${formatValue(actual)}, expected ${formatValue(expected)}`)
}

export function assertOutcome(
  description: string,
  verdict: Verdict | undefined,
  ...outcomes: Array<Verdict['outcome']>
): void {
  assertRule(
    verdict !== undefined && outcomes.includes(verdict.outcome),
    `${description} got ${formatValue(verdict)}, expected ${outcomes.join(' or ')}`
  )
}

export function assertNotInvalid(description: string, verdict: Verdict | undefined): void {
  assertRule(
    verdict?.outcome !== 'invalid',
    `${description} got ${formatValue(verdict)}, which would ban an honest peer`
  )
}

/** Compares bytes by content, whether or not they are Buffers. An object may have more members than expected. */
export function matchesExpected(actual: unknown, expected: unknown): boolean {
  if (expected instanceof Uint8Array) return actual instanceof Uint8Array && equalBytes(actual, expected)
  if (Array.isArray(expected)) {
    return (
      Array.isArray(actual) &&
      actual.length === expected.length &&
      expected.every((item, index) => matchesExpected(actual[index], item))
    )
  }
  if (!isObject(expected)) return actual === expected
  return isObject(actual) && Object.entries(expected).every(([key, value]) => matchesExpected(actual[key], value))
}

export function formatValue(value: unknown): string {
  if (value instanceof Uint8Array) {
    return value.byteLength > MAX_PRINTED_BYTES
      ? `<${toHex(value.subarray(0, MAX_PRINTED_BYTES))}… ${value.byteLength} bytes>`
      : `<${toHex(value)}>`
  }
  if (value instanceof Promise) return 'a promise'
  if (Array.isArray(value)) return `[${value.map(formatValue).join(', ')}]`
  if (isObject(value))
    return `{ ${Object.entries(value)
      .map(([key, member]) => `${key}: ${formatValue(member)}`)
      .join(', ')} }`
  return printable(inspect(value))
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null
}
