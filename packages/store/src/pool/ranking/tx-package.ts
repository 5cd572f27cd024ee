import type { PoolEntry, TxPackage } from '../entry.js'

const NO_ANCESTORS: readonly PoolEntry[] = []

/** Without `ancestors`, the transaction is deferred. */
export function createPackage(entry: PoolEntry, ancestors: readonly PoolEntry[] | undefined): TxPackage {
  let fee = Number(entry.fee)
  let { size } = entry
  for (const ancestor of ancestors ?? NO_ANCESTORS) {
    fee += Number(ancestor.fee)
    size += ancestor.size
  }
  const isDeferred = ancestors === undefined
  return {
    entry,
    ancestors: ancestors ?? NO_ANCESTORS,
    isDeferred,
    fee,
    size,
    descendantCount: 0,
    selectionIndex: -1,
    evictionIndex: -1
  }
}

/** The fee rate at which a block takes the transaction at best. A child does not gain from a parent that pays more. */
export function getEffectiveRate({ entry, fee, size }: TxPackage): number {
  return Math.min(fee / size, getFeeRate(entry))
}

export function getFeeRate({ fee, size }: PoolEntry): number {
  return Number(fee) / size
}

/** Returns `undefined` if a dependency is deferred. Each dependency must have a package. */
export function findAncestors(entry: PoolEntry): readonly PoolEntry[] | undefined {
  if (entry.previous === undefined && entry.parents === undefined) return NO_ANCESTORS
  const dependencies = entry.getDependencies()
  if (dependencies.some(dependency => dependency.package!.isDeferred)) return undefined
  if (dependencies.length === 1) return dependencies[0]!.package!.ancestors.concat(dependencies)
  const ancestors = new Set(dependencies)
  for (const dependency of dependencies) for (const ancestor of dependency.package!.ancestors) ancestors.add(ancestor)
  return [...ancestors]
}
