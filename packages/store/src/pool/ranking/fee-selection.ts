/**
 * Selects a block by ancestor fee rate. It repeatedly takes the transaction that pays the best rate together with its
 * ancestors that are not selected yet. The ranks of the pool are read in order, and only the descendants of selected
 * transactions are ranked again, so the cost depends on the block and not on the pool.
 */
import { BlockTemplate } from './block-template.js'
import { HeapCursor } from './score-heap.js'
import type { PoolEntry, TxPackage } from '../entry.js'
import type { SelectLimits } from '../types.js'
import type { ScoreHeap } from './score-heap.js'

/** A package, less its selected ancestors. */
type Candidate = Pick<TxPackage, 'entry' | 'fee' | 'size'>

export function selectByFeeRate(packages: ScoreHeap<TxPackage>, limits: SelectLimits): Uint8Array[] {
  const template = new BlockTemplate(limits)
  const cursor = new HeapCursor<Candidate>(packages)
  const selectedEntries = new Set<PoolEntry>()
  /** The latest candidate of each entry that has a selected ancestor. Its earlier ones are skipped. */
  const updatedCandidates = new Map<PoolEntry, Candidate>()

  for (let candidate = cursor.pop(); candidate !== undefined && !template.isFull; candidate = cursor.pop()) {
    const { entry } = candidate
    if (selectedEntries.has(entry) || (updatedCandidates.get(entry) ?? candidate) !== candidate) continue
    // An entry has more ancestors than any of its ancestors has.
    const entries = entry
      .package!.ancestors.filter(ancestor => !selectedEntries.has(ancestor))
      .sort((left, right) => left.package!.ancestors.length - right.package!.ancestors.length)
    entries.push(entry)
    if (!template.tryAppend(entries)) continue
    for (const selectedEntry of entries) selectedEntries.add(selectedEntry)

    if (entries.length === 1 && entry.children === undefined && entry.next === undefined) continue
    // Each descendant is ranked once for the whole package.
    const changedCandidates = new Map<PoolEntry, Candidate>()
    for (const selectedEntry of entries) {
      for (const descendant of findDescendants(selectedEntry, selectedEntries)) {
        const { fee, size } =
          changedCandidates.get(descendant) ?? updatedCandidates.get(descendant) ?? descendant.package!
        const { isDeferred } = descendant.package!
        changedCandidates.set(descendant, {
          entry: descendant,
          fee: isDeferred ? fee : fee - Number(selectedEntry.fee),
          size: isDeferred ? size : size - selectedEntry.size
        })
      }
    }
    for (const [descendant, changedCandidate] of changedCandidates) {
      updatedCandidates.set(descendant, changedCandidate)
      cursor.push(changedCandidate, changedCandidate.fee / changedCandidate.size, -descendant.sequence)
    }
  }
  return template.txs
}

/** The unselected entries whose packages contain `root`, and the deferred entries that are now ready. */
function findDescendants(root: PoolEntry, selectedEntries: ReadonlySet<PoolEntry>): PoolEntry[] {
  const visitedEntries = new Set([root])
  for (const entry of visitedEntries) {
    for (const dependant of entry.getDependants()) {
      if (!dependant.package!.isDeferred || dependant.getDependencies().every(other => selectedEntries.has(other)))
        visitedEntries.add(dependant)
    }
  }
  return [...visitedEntries].filter(entry => !selectedEntries.has(entry))
}
