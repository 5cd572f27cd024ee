import type { PoolEntry } from './entry.js'

interface TraversalOptions {
  /** Skips the rest of the root's sender's queue, because another transaction has its nonce. */
  keepLaterNonces?: boolean
  /** Stops once the set exceeds this size. The set is then incomplete, and good only for a refusal. */
  maxCount?: number
}

/** Entries to be removed together, each listed after its dependants. */
export class RemovalSet {
  readonly entries: Set<PoolEntry> = new Set()
  bytes: number = 0

  /** Adds `root` and its dependants. */
  add(root: PoolEntry, { keepLaterNonces = false, maxCount = Infinity }: TraversalOptions = {}): this {
    if (this.entries.has(root)) return this
    // An explicit stack, as one sender's queue may be far deeper than the call stack.
    const stack = [{ entry: root, unvisited: keepLaterNonces ? [...(root.children ?? [])] : root.getDependants() }]
    while (stack.length > 0) {
      const { entry, unvisited } = stack.at(-1)!
      const dependant = this.entries.size + stack.length > maxCount ? undefined : unvisited.pop()
      if (dependant === undefined) {
        stack.pop()
        this.entries.add(entry)
        this.bytes += entry.bytes
      } else if (!this.entries.has(dependant)) {
        stack.push({ entry: dependant, unvisited: dependant.getDependants() })
      }
    }
    return this
  }

  includesAny(entries: Iterable<PoolEntry>): boolean {
    for (const entry of entries) if (this.entries.has(entry)) return true
    return false
  }
}
