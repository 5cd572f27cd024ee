/** The priority increase that a replacement needs, so that each relayed replacement costs its sender more. */

/**
 * The minimum priority that replaces `priority`: higher by 10% of its magnitude, and by at least 1. For a bigint the
 * increase is rounded up. A number is not rounded, and a non-finite number is returned unchanged.
 */
export function getMinReplacementPriority(priority: bigint): bigint
export function getMinReplacementPriority(priority: number): number
export function getMinReplacementPriority(priority: number | bigint): number | bigint
export function getMinReplacementPriority(priority: number | bigint): number | bigint {
  if (typeof priority === 'number') {
    return Number.isFinite(priority) ? priority + Math.max(1, Math.abs(priority) / 10) : priority
  }
  const magnitude = priority < 0n ? -priority : priority
  return priority + (magnitude === 0n ? 1n : (magnitude + 9n) / 10n)
}

export function canReplace(priority: number | bigint, pooledPriority: number | bigint): boolean {
  // Integers are compared exactly, as floating point would round the sum of large ones.
  const areIntegers = [priority, pooledPriority].every(value => typeof value === 'bigint' || Number.isInteger(value))
  const minPriority = getMinReplacementPriority(areIntegers ? BigInt(pooledPriority) : pooledPriority)
  return priority > pooledPriority && priority >= minPriority
}
