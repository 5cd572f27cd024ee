/** Reads a pool's optional priority members. They only save bandwidth, so an exception disables the filter. */
import type { Mempool } from '@chainmesh/core'

/** The priority that a transaction must exceed to enter `mempool`, or `-Infinity` if it is not known to be full. */
export function readMinPriority(mempool: Mempool | undefined): number {
  return readNumber(() => mempool?.getMinPriority?.()) ?? -Infinity
}

/** The priority of a pooled transaction, or `Infinity` if it is unknown, which passes every filter. */
export function readPriority(mempool: Mempool | undefined, id: Uint8Array): number {
  return readNumber(() => mempool?.getPriority?.(id)) ?? Infinity
}

function readNumber(getValue: () => unknown): number | undefined {
  try {
    const value = getValue()
    return Number.isFinite(value) ? (value as number) : undefined
  } catch {
    return undefined
  }
}
